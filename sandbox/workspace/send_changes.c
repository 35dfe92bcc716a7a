/* Sends the host's changes to a running sandbox, after a merge has seen the guest's. */
#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/workspace/git/send_commits.h"
#include "sandbox/workspace/handle.h"

#define IS_SKIPPED 0x100 /* by the guest; it lies beside the flags of an expectation */
#define DIVERGED_NOTE "it is not sent while the two checkouts have different commits of it"
#define BUSY_NOTE "it is not sent until Git's unfinished work or conflict is over"

struct update {
	struct merge *merge;
	struct scan scan;
	struct index outgoing; /* items of the scan */
	struct index expected; /* what the guest has there now, with an expectation's flags */
	struct changes later;  /* are listed only if the update goes through */
};

static void update_free(struct update *update)
{
	scan_close(&update->scan);
	index_free(&update->outgoing);
	index_free(&update->expected);
	changes_free(&update->later);
}

static void expect(struct update *update, const char *path, unsigned flags)
{
	const struct file *file = baseline_find(update->merge->baseline, path);
	struct item *item = index_add_version(&update->expected, path,
					      file ? file->guest : NO_VERSION);

	item->flags = flags | (file && file->moves_with_branch ? EXPECTATION_IS_VITAL : 0);
}

static void send_item(struct update *update, const struct item *item, unsigned flags)
{
	struct item *copy = index_add(&update->outgoing, &item->entry);

	copy->hash = item->hash;
	copy->offset = item->offset;
	copy->flags = item->flags;
	expect(update, item->entry.path, flags);
}

static bool may_change(const struct file *file)
{
	return !file || (!file->is_diverged && !file->is_deferred && !file->has_conflict &&
			 versions_match(file->guest, file->base));
}

/* A file that was only touched gets its new stamp. */
static bool differs(struct update *update, const struct item *item, struct file *file)
{
	struct stat st;

	if (!file || file->base.type != item->entry.header.type || (item->flags & SCAN_GENERATED) ||
	    *item->entry.target)
		return true;

	const bool is_sure = tree_stat(&update->scan.host, file->path, &st) == 0 &&
			     archive_stamp_is_sure(&st, realtime_ns());
	if (!versions_match(version_at(&update->scan.host, file->path), file->base))
		return true;
	file->stamp = is_sure ? archive_stamp(file->path, &st) : 0;
	return false;
}

/* Each edit is listed once, at the first sync after it. */
static void report_if_deferred(struct update *update, const struct file *file)
{
	const struct baseline *baseline = update->merge->baseline;
	struct stat st;

	if (!file || !(file->is_diverged || file->is_deferred) ||
	    tree_stat(&update->scan.host, file->path, &st) < 0 || S_ISDIR(st.st_mode))
		return;

	const uint64_t changed_ns = from_timespec(st.st_ctim);
	if (changed_ns > baseline->saved_ns && changed_ns < baseline->loaded_ns &&
	    !versions_match(version_at(&update->scan.host, file->path), file->guest))
		changes_add(&update->later, CHANGE_DEFERRED, file->path, false,
			    file->is_diverged ? DIVERGED_NOTE : BUSY_NOTE);
}

/* Conflict copies stay on the host. */
static void choose_new_and_changed(struct update *update)
{
	const struct index *found = &update->scan.found;
	const char *skipped = NULL;

	for (size_t i = 1; i < index_count(found); i++) {
		const struct item *item = index_at(found, i);
		const char *path = item->entry.path;
		struct file *file = baseline_find(update->merge->baseline, path);
		const bool is_dir = item->entry.header.type == ARCHIVE_DIR;
		const bool has_base = file && file->base.type != ABSENT;
		const bool changes_kind = has_base && (file->base.type == ARCHIVE_DIR) != is_dir;

		if (skipped && path_is_beneath(path, skipped))
			continue;
		report_if_deferred(update, file);
		if (is_conflict_copy_name(path) && !has_base)
			skipped = path;
		else if (!(item->flags & (SCAN_WITHHELD | SCAN_LEFTOVER)) && may_change(file) &&
			 !(git_dir_end(path) && has_base) && !scan_is_as_base(item, file) &&
			 differs(update, item, file))
			send_item(update, item, changes_kind ? EXPECTATION_REMOVES : 0);
	}
}

static void choose_deleted(struct update *update)
{
	for_each_file_but_root(file, update->merge->baseline) {
		if (file->base.type != ABSENT && may_change(file) && !git_dir_end(file->path) &&
		    !index_find(&update->scan.found, file->path))
			expect(update, file->path, EXPECTATION_REMOVES);
	}
}

static int choose_git_files(struct update *update, struct err *e)
{
	struct git_update git = { .scan = &update->scan,
				  .files = update->scan,
				  .changes = &update->later };
	int result = 0;

	git.files.found = (struct index){ 0 };
	git.files.excludes = NULL;
	for_each_checkout(checkout, update->merge) {
		if (result == 0)
			result = checkout_prepare_update(checkout, &git, e);
	}
	update->scan.generated = git.files.generated;
	for_each_item(item, &git.files.found)
		send_item(update, item, item->flags & SCAN_REQUIRED ? EXPECTATION_IS_VITAL : 0);
	for_each_item(lock, &git.locks)
		expect(update, lock->entry.path, EXPECTATION_IS_VITAL);
	/* A reference may move without a change to its own file, if it is packed or is HEAD. */
	for_each_checkout(checkout, update->merge) {
		scoped_heap char *head = path_join(checkout->guest_dir, GIT_HEAD);
		scoped_heap char *packed = path_join(checkout->guest_dir, PACKED_REFS);

		if (index_count(&git.locks)) {
			expect(update, head, EXPECTATION_IS_VITAL);
			expect(update, packed, EXPECTATION_IS_VITAL);
		}
	}
	index_free(&git.files.found);
	index_free(&git.locks);
	return result;
}

static int write_expectations(struct index *expected, int to)
{
	scoped_buffer list = { 0 };

	index_sort(expected);
	index_drop_repeats(expected, ABSENT);
	for_each_item(item, expected) {
		const struct agent_expectation expectation = { .type = item->entry.header.type,
							       .flags = item->flags,
							       .mode = item->entry.header.mode,
							       .hash = item->hash };

		buffer_append(&list, &expectation, sizeof(expectation));
		buffer_append(&list, item->entry.path, strlen(item->entry.path) + 1);
	}
	if (write_all(to, &(uint64_t){ list.len }, sizeof(uint64_t)) < 0)
		return -1;
	return write_all(to, list.bytes, list.len);
}

/* The references and the index come last, when their objects and files are there. */
static int pack(struct update *update, struct scan_packer *packer, struct err *e)
{
	if (write_expectations(&update->expected, packer->packer.to) < 0)
		return fail_errno(e, "write to the store");
	if (scan_packer_add(packer, index_at(&update->scan.found, 0), e) < 0)
		return -1;
	for (int is_late = false; is_late <= true; is_late++) {
		for_each_item(item, &update->outgoing) {
			if (!(item->flags & SCAN_REQUIRED) == !is_late &&
			    scan_packer_add(packer, item, e) < 0)
				return -1;
		}
	}
	index_sort(&packer->packed);
	return packer_finish(&packer->packer, e);
}

/* The guest answers with the paths that it has skipped, or with the root if it has skipped all. */
static enum send_result deliver(struct workspace *workspace, struct update *update, int input,
				struct err *e)
{
	scoped_heap char *number = xasprintf("%" PRIx64, update->merge->baseline->sync_number);
	scoped_fd output = store_temporary_file(e);
	const struct builtin builtin = {
		.argv = (char *[]){ BUILTIN_UPDATE_WORKSPACE, number, NULL },
		.input = input,
		.output = output,
		.signal_fd = workspace->options.signal_fd,
		.output_max = ARCHIVE_NAMES_MAX,
		.timeout_ns = workspace->options.timeout_ns,
		.fails_if_writes_wait = true,
		.event = "copy-in",
		.host_path = update->merge->root,
		.guest_path = AGENT_WORKSPACE,
	};
	scoped_buffer paths = { 0 };

	lseek(input, 0, SEEK_SET);
	if (output < 0 || builtin_run(&workspace->record, &builtin, e) < 0)
		return -1;
	if (file_read_whole(output, ARCHIVE_NAMES_MAX, &paths) < 0)
		return fail_errno(e, "read the sandbox's answer");
	for_each_string(path, &paths) {
		struct item *item = index_find(&update->expected, path);

		if (strcmp(path, ARCHIVE_ROOT) == 0)
			return SEND_RETRY;
		if (item)
			item->flags |= IS_SKIPPED;
	}
	return SEND_DONE;
}

static void update_baseline(struct update *update, const struct index *packed)
{
	struct baseline *baseline = update->merge->baseline;

	for_each_item(expected, &update->expected) {
		const char *path = expected->entry.path, *within = git_dir_end(path);
		const struct item *sent = index_find(packed, path);

		if ((expected->flags & IS_SKIPPED) ||
		    (!sent && !(expected->flags & EXPECTATION_REMOVES)))
			continue;

		struct file *file = baseline_get(baseline, path);
		file_set_synced(file, version_of(sent), sent ? sent->stamp : 0);
		if (!within || !*within)
			changes_add(update->merge->changes, CHANGE_SENT, path,
				    version_of(sent ?: expected).type == ARCHIVE_DIR,
				    sent ? NULL : "deleted");
	}
	baseline_sort(baseline);
}

static enum send_result send_chosen(struct workspace *workspace, struct update *update,
				    struct err *e)
{
	scoped_scan_packer packer = { 0 };
	const int archive = scan_packer_begin(&packer, &update->scan, update->merge->size_max, e);

	if (archive < 0 || pack(update, &packer, e) < 0)
		return SEND_FAILED;

	const enum send_result result = deliver(workspace, update, archive, e);
	if (result == SEND_DONE)
		update_baseline(update, &packer.packed);
	return result;
}

enum send_result send_changes(struct workspace *workspace, struct merge *merge, struct err *e)
{
	scoped_secrets secrets = { 0 };
	scoped(update_free) struct update update = { .merge = merge,
						     .scan = workspace_scan(workspace, &secrets) };
	enum send_result result = SEND_DONE;

	secrets_of_sandbox(&secrets, &workspace->record);
	if (!(workspace->agent_features & AGENT_UPDATES_WORKSPACE)) {
		merge->changes->notice =
			"this sandbox's agent cannot take the host's changes; pause "
			"it, and resume it with --boot";
		return SEND_DONE;
	}
	if (scan_dir(&update.scan, e) < 0 || choose_git_files(&update, e) < 0)
		return SEND_FAILED;
	scan_report(&update.scan, merge->changes);
	choose_new_and_changed(&update);
	choose_deleted(&update);
	if (index_count(&update.expected))
		result = send_chosen(workspace, &update, e);
	if (result != SEND_DONE)
		return result;
	changes_move(merge->changes, &update.later);
	for_each_checkout(checkout, merge) {
		if (checkout_finish_update(checkout, e) < 0)
			return SEND_FAILED;
	}
	return SEND_DONE;
}
