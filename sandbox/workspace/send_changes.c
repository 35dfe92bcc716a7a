#include "sandbox/workspace/send_changes.h"

#include <inttypes.h>

#include "base/channel.h"
#include "base/fd.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/send_commits.h"

#define IS_LEFT_ALONE 0x100 /* beside the flags of an expectation */

struct update {
	struct merge *merge;
	struct scan scan;
	struct index outgoing; /* items of the scan */
	struct index expected; /* what the guest has there now, with an expectation's flags */
	struct changes of_git;
};

static void update_free(struct update *update)
{
	scan_close(&update->scan);
	index_free(&update->outgoing);
	index_free(&update->expected);
	changes_free(&update->of_git);
}

static void expect(struct update *update, const char *path, unsigned flags)
{
	const struct file *file = baseline_find(update->merge->baseline, path);
	const struct version version = file ? file->guest : NO_VERSION;
	struct item *item = index_add(&update->expected,
				      &(struct archive_entry){ .header = { .type = version.type,
									   .mode = version.mode },
							       .path = path,
							       .target = "" });

	item->hash = version.hash;
	item->flags = flags | (file && file->is_vital ? EXPECTATION_IS_VITAL : 0);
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
	return !file || (!file->is_apart && !file->is_put_off && !file->has_conflict &&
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

/* Each edit is named once: at the first sync after it. */
static void tell_if_waiting(struct update *update, const struct file *file)
{
	const struct baseline *baseline = update->merge->baseline;
	struct stat st;

	if (!file || !(file->is_apart || file->is_put_off) ||
	    tree_stat(&update->scan.host, file->path, &st) < 0 || S_ISDIR(st.st_mode))
		return;

	const uint64_t changed_ns = from_timespec(st.st_ctim);
	if (changed_ns > baseline->saved_ns && changed_ns < baseline->loaded_ns &&
	    !versions_match(version_at(&update->scan.host, file->path), file->guest))
		changes_add(&update->of_git, CHANGE_WAITING, file->path, false, NULL)->note =
			file->is_apart ?
				"it is not sent while the two checkouts have different commits of "
				"it" :
				"it is not sent until Git's unfinished work or conflict is over";
}

/* The copies of conflicts stay on the host. */
static void choose_new_and_changed(struct update *update)
{
	const struct index *found = &update->scan.found;
	const char *skipped = NULL;

	for (size_t i = 1; i < index_count(found); i++) {
		const struct item *item = index_at(found, i);
		const char *path = item->entry.path;
		struct file *file = baseline_find(update->merge->baseline, path);
		const bool is_dir = item->entry.header.type == ARCHIVE_DIR;

		if (skipped && path_is_beneath(path, skipped))
			continue;
		tell_if_waiting(update, file);
		if (merge_is_copy_name(path) && !(file && file->base.type != ABSENT))
			skipped = path;
		else if ((item->flags & (SCAN_WITHHELD | SCAN_LEFTOVER)) || !may_change(file) ||
			 (git_dir_end(path) && file && file->base.type != ABSENT) ||
			 scan_is_as_base(item, file) || !differs(update, item, file))
			continue;
		else
			send_item(update, item,
				  file && file->base.type != ABSENT &&
						  (file->base.type == ARCHIVE_DIR) != is_dir ?
					  EXPECTATION_REMOVES :
					  0);
	}
}

static void choose_deleted(struct update *update)
{
	const struct baseline *baseline = update->merge->baseline;

	for (struct file *file = baseline_at(baseline, 1); file < baseline_end(baseline); file++) {
		if (file->base.type != ABSENT && may_change(file) && !git_dir_end(file->path) &&
		    !index_find(&update->scan.found, file->path))
			expect(update, file->path, EXPECTATION_REMOVES);
	}
}

static int choose_gits(struct update *update, struct err *e)
{
	struct scan gits = update->scan;
	scoped_index locks = { 0 };
	int result = 0;

	gits.found = (struct index){ 0 };
	gits.excludes = NULL;
	for_each_checkout(checkout, update->merge) {
		if (result == 0)
			result = git_update_prepare(update->merge, checkout, &update->scan, &gits,
						    &locks, &update->of_git, e);
	}
	update->scan.generated = gits.generated;
	for (size_t i = 0; i < index_count(&gits.found); i++)
		send_item(update, index_at(&gits.found, i),
			  index_at(&gits.found, i)->flags & SCAN_VITAL ? EXPECTATION_IS_VITAL : 0);
	for (size_t i = 0; i < index_count(&locks); i++)
		expect(update, index_at(&locks, i)->entry.path, EXPECTATION_IS_VITAL);
	index_free(&gits.found);
	/* A reference may move without its own file, if that is packed away. */
	for_each_checkout(checkout, update->merge) {
		static const char *const names[] = { GIT_HEAD, "packed-refs" };

		for (size_t i = 0; i < ARRAY_SIZE(names) && index_count(&locks); i++) {
			scoped_heap char *path = path_join(checkout->guest_dir, names[i]);

			expect(update, path, EXPECTATION_IS_VITAL);
		}
	}
	return result;
}

static int write_expectations(struct index *expected, int to)
{
	scoped_buffer list = { 0 };

	index_sort(expected);
	index_drop_repeats(expected, ABSENT);
	for (size_t i = 0; i < index_count(expected); i++) {
		const struct item *item = index_at(expected, i);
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
		for (size_t i = 0; i < index_count(&update->outgoing); i++) {
			const struct item *item = index_at(&update->outgoing, i);

			if (!(item->flags & SCAN_VITAL) == !is_late &&
			    scan_packer_add(packer, item, e) < 0)
				return -1;
		}
	}
	index_sort(&packer->packed);
	return packer_finish(&packer->packer, e);
}

/* Returns whether the guest has taken any, or -1. */
static int deliver(struct update *update, struct record *record, int input,
		   const struct sync_options *how, struct err *e)
{
	scoped_heap char *number = xasprintf("%" PRIx64, update->merge->baseline->sync_number);
	scoped_fd output = store_temporary_file(e);
	const struct builtin builtin = {
		.argv = (char *[]){ BUILTIN_UPDATE_WORKSPACE, number, NULL },
		.input = input,
		.output = output,
		.signal_fd = how->signal_fd,
		.output_max = ARCHIVE_NAMES_MAX,
		.timeout_ns = how->timeout_ns,
		.fails_if_writes_wait = true,
		.event = "copy-in",
		.host_path = update->merge->root,
		.guest_path = AGENT_WORKSPACE,
	};
	scoped_buffer paths = { 0 };

	lseek(input, 0, SEEK_SET);
	if (output < 0 || builtin_run(record, &builtin, e) < 0)
		return -1;
	if (file_read_whole(output, ARCHIVE_NAMES_MAX, &paths) < 0)
		return fail_errno(e, "read the sandbox's answer");

	struct message rest = { .bytes = paths.bytes, .len = paths.len };
	for (const char *path; (path = message_take_text(&rest));) {
		struct item *item = index_find(&update->expected, path);

		if (strcmp(path, ARCHIVE_ROOT) == 0)
			return false;
		if (item)
			item->flags |= IS_LEFT_ALONE;
	}
	return true;
}

static void remember(struct update *update, const struct index *packed, struct changes *changes)
{
	struct baseline *baseline = update->merge->baseline;

	for (size_t i = 0; i < index_count(&update->expected); i++) {
		const struct item *expected = index_at(&update->expected, i);
		const char *path = expected->entry.path, *within = git_dir_end(path);
		const struct item *sent = index_find(packed, path);

		if ((expected->flags & IS_LEFT_ALONE) ||
		    (!sent && !(expected->flags & EXPECTATION_REMOVES)))
			continue;

		struct file *file = baseline_get(baseline, path);
		file_agree(file, version_of(sent), sent ? sent->stamp : 0);
		if (!within || !*within)
			changes_add(changes, CHANGE_SENT, path,
				    version_of(sent ?: expected).type == ARCHIVE_DIR, NULL)
				->note = sent ? NULL : "deleted";
	}
	baseline_sort(baseline);
}

static enum update_result send_chosen(struct update *update, struct record *record,
				      const struct sync_options *how, struct err *e)
{
	struct merge *merge = update->merge;
	const int archive = blobs_own(merge->blobs, store_temporary_file(e));
	scoped_scan_packer packer = { 0 };

	scan_packer_begin(&packer, &update->scan, archive, merge->size_max);

	const int has_taken = archive < 0 || pack(update, &packer, e) < 0 ?
				      -1 :
				      deliver(update, record, archive, how, e);
	if (has_taken <= 0)
		return has_taken < 0 ? UPDATE_FAILED : UPDATE_OVERTAKEN;
	remember(update, &packer.packed, how->changes);
	return UPDATE_DONE;
}

enum update_result update_guest(struct workspace *workspace, struct record *record,
				struct merge *merge, const struct sync_options *how, struct err *e)
{
	scoped_secrets secrets = { 0 };
	scoped(update_free) struct update update = { .merge = merge,
						     .scan = workspace_scan(workspace, &secrets) };
	enum update_result result = UPDATE_NOT_NEEDED;

	secrets_of_sandbox(&secrets, record);
	if (!(workspace->agent_features & AGENT_UPDATES_WORKSPACE)) {
		how->changes->notice = "this sandbox's agent cannot take the host's changes; pause "
				       "it, and resume it with --boot";
		return UPDATE_NOT_NEEDED;
	}
	if (scan_dir(&update.scan, e) < 0 || choose_gits(&update, e) < 0)
		return UPDATE_FAILED;
	scan_report(&update.scan, merge->baseline, how->changes);
	scan_note_leftovers(&update.scan, merge->baseline);
	choose_new_and_changed(&update);
	choose_deleted(&update);
	if (index_count(&update.expected))
		result = send_chosen(&update, record, how, e);
	if (result == UPDATE_FAILED || result == UPDATE_OVERTAKEN)
		return result;
	changes_move(how->changes, &update.of_git);
	for_each_checkout(checkout, merge) {
		if (git_update_remember(merge, checkout, e) < 0)
			return UPDATE_FAILED;
	}
	return result;
}
