/* Carries out a merge on the host, behind a journal, and brings the baseline up to date. */
#include "base/fd.h"
#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/git/ignore.h"
#include "sandbox/workspace/withheld.h"

#define LATE_PASSES 3

enum phase {
	PHASE_CLEAR, /* where the guest has a file for a folder, or the reverse, the old one goes */
	PHASE_WRITE,
	PHASE_DELETE,
	/*
	 * Where the file system ignores case, a new name that the host seems to have may be an old
	 * name that is deleted first. This phase also handles what the user has saved meanwhile.
	 */
	PHASE_LATE,
};

struct writer {
	struct merge *merge;
	struct journal journal, withheld;
	struct buffer steps;
	json_t *link_sources; /* for each hard-linked file, where the host has its content */
	uint64_t withheld_size;
	bool needs_sync;
	size_t failures;
	struct err *first_failure;
};

static void writer_close(struct writer *writer)
{
	journal_close(&writer->journal);
	journal_close(&writer->withheld);
	buffer_free(&writer->steps);
	json_decref(writer->link_sources);
}

static void add_failure(struct writer *writer, const char *action, const char *path)
{
	if (!writer->failures++)
		(void)fail_errno(writer->first_failure, "%s %s", action, path);
}

static const char *path_of(const struct step *step)
{
	return step->copy ?: step->file->path;
}

/* A new repository is one line, and so is a folder that has had to take another name. */
static void report(struct writer *writer, const struct step *step)
{
	struct changes *changes = writer->merge->changes;
	const char *path = step->kind == CHANGE_CONFLICT ? step->file->path : path_of(step);
	const char *within = git_dir_end(path);
	const enum archive_type type = step->next.type ?: step->host.type ?: step->file->base.type;

	if (within && *within) {
		scoped_heap char *dir = xasprintf("%.*s/", (int)(within - path), path);

		if (!changes_end_with_dir_of(changes, CHANGE_ADDED, dir) &&
		    !changes_end_with_dir_of(changes, CHANGE_MODIFIED, dir))
			changes_add(changes, CHANGE_MODIFIED, dir, false, NULL);
		return;
	}
	if (step->action == ACTION_COPY && changes_end_with_dir_of(changes, CHANGE_CONFLICT, path))
		return;

	struct change *change = changes_add(changes, step->kind, path, type == ARCHIVE_DIR,
					    step->note);
	if (step->kind == CHANGE_CONFLICT && step->copy)
		change->saved_as = xstrdup(step->copy);
}

/* A write to one hard link changes the others, so none of them may be guarded. */
static bool may_link_to(struct merge *merge, const char *path, struct version version)
{
	const struct file *file = baseline_find(merge->baseline, path);

	return !file->withheld && !file->is_git_data &&
	       versions_match(version_at(&merge->host, path), version) &&
	       !guard_check_path(&merge->guard, path, ARCHIVE_FILE, "", &(struct err){ 0 });
}

/* Returns where the host has the content of a hard link already; or NULL. */
static const char *find_link_source(struct writer *writer, const struct step *step)
{
	const struct item *item = step->file->item;

	if (!item || !versions_match(step->next, step->file->guest))
		return NULL;
	/* A link to this file may have been written before the file. */
	if (item->entry.header.type != ARCHIVE_HARD_LINK)
		return json_string_value(json_object_get(writer->link_sources, item->entry.path));

	const char *first = item->entry.target;
	if (!json_object_get(writer->link_sources, first)) {
		const bool is_there = may_link_to(writer->merge, first, step->next);

		json_object_set_new_nocheck(writer->link_sources, first,
					    json_string_nocheck(is_there ? first : path_of(step)));
		if (!is_there)
			return NULL;
	}
	return json_string_value(json_object_get(writer->link_sources, first));
}

static bool restores_kind(const struct step *step)
{
	return step->action == ACTION_RESTORE && step->host.type != ABSENT &&
	       step->next.type != ABSENT &&
	       (step->host.type == ARCHIVE_DIR) != (step->next.type == ARCHIVE_DIR);
}

/* If so, the path stays as it is, and that is no failure. */
static bool is_users_file_in_the_way(const struct step *step)
{
	if (step->action == ACTION_RESTORE)
		return errno == ENOTEMPTY || errno == ENOTDIR;
	return step->next.type == ABSENT && errno == ENOTEMPTY;
}

static int put(struct writer *writer, const struct step *step)
{
	struct tree *host = &writer->merge->host;
	const struct item *item = step->file->item;
	const char *link_source = find_link_source(writer, step);
	struct archive_entry entry = { .header.type = ARCHIVE_HARD_LINK,
				       .path = path_of(step),
				       .target = link_source };
	char target[PATH_MAX];

	if (link_source)
		return tree_put(host, &entry, -1);
	if (blob_to_entry(step->blob, step->next, path_of(step), &entry, target) < 0)
		return -1;
	if (item && versions_match(step->next, step->file->guest)) {
		entry.header.is_dense = item->entry.header.is_dense;
		entry.header.mtime_s = item->entry.header.mtime_s;
		entry.header.mtime_ns = item->entry.header.mtime_ns;
	}
	if (restores_kind(step) &&
	    tree_remove(host, entry.path, step->host.type == ARCHIVE_DIR) < 0)
		return -1;
	if (step->host.type == ARCHIVE_DIR && step->next.type == ARCHIVE_DIR)
		tree_defer_mode(host, &entry);
	return tree_put(host, &entry, step->blob.fd);
}

static void update_baseline(const struct step *step)
{
	struct file *file = step->file;

	switch (step->action) {
	case ACTION_TAKE:
		file->is_written = file->is_committed ||
				   (file->is_written && versions_match(step->host, file->written));
		file->written = step->next;
		file_set_synced(file, file->guest, 0);
		break;
	case ACTION_AGREE:
		file_set_synced(file, file->guest,
				versions_match(file->guest, file->base) ? file->stamp : 0);
		break;
	case ACTION_COPY:
		file->has_conflict = true;
		file->seen = file->guest;
		break;
	case ACTION_RESTORE:
		file->is_written = false;
		file->seen = file->guest;
		break;
	default:
		break;
	}
}

static void apply_step(struct writer *writer, struct step *step, enum phase phase)
{
	struct tree *host = &writer->merge->host;
	struct file *file = step->file;
	const bool deletes = step->next.type == ABSENT;
	const bool clears = phase == PHASE_CLEAR && file->guest.type != ABSENT &&
			    step->action == ACTION_TAKE;

	/* The journal does not have what the user has saved since. */
	if (!versions_match(version_in_tree(host, path_of(step), step->host_stamp, step->host),
			    step->host))
		return;
	file->is_done |= !clears && step->action != ACTION_DROP_COPY;
	if (deletes ? tree_remove(host, path_of(step), step->host.type == ARCHIVE_DIR) == 0 :
		      put(writer, step) == 0) {
		report(writer, step);
		writer->needs_sync |= !deletes;
	} else if (!is_users_file_in_the_way(step)) {
		add_failure(writer, deletes ? "delete" : "write", path_of(step));
		file->is_done = true;
		return;
	}
	if (!clears) {
		update_baseline(step);
		return;
	}
	file->base = NO_VERSION;
	file->stamp = 0;
}

static void queue(struct writer *writer, struct step step)
{
	/* A new folder has nothing to lose. */
	if (writer->merge->is_export || journal_back_up(&writer->journal, &writer->merge->host,
							path_of(&step), step.next) == 0) {
		buffer_append(&writer->steps, &step, sizeof(step));
		return;
	}
	add_failure(writer, "keep in the journal", path_of(&step));
	step.file->is_done = true;
	free(step.copy);
}

static void apply_queued(struct writer *writer, enum phase phase)
{
	bool is_safe = journal_sync(&writer->journal) == 0;

	if (!is_safe)
		add_failure(writer, "sync", "the journal");
	/* A deletion may be half of a move, so it waits until the other half is on the disk. */
	if (is_safe && writer->steps.len && phase == PHASE_DELETE && writer->needs_sync &&
	    syncfs(writer->merge->dir) < 0) {
		add_failure(writer, "sync", writer->merge->root);
		is_safe = false;
	}
	for_each_in(struct step, step, &writer->steps) {
		if (is_safe)
			apply_step(writer, step, phase);
		free(step->copy);
	}
	writer->steps.len = 0;
}

static void withhold(struct writer *writer, const struct step *step)
{
	struct file *file = step->file;

	/* Hard links could multiply the size. */
	writer->withheld_size += step->blob.size;
	errno = EFBIG;
	if (writer->withheld_size > writer->merge->size_max ||
	    withheld_save(&writer->withheld, file, step->blob, writer->merge->changes) < 0) {
		add_failure(writer, "keep the withheld", file->path);
		file->is_done = true;
		return;
	}
	file->seen = file->guest;
}

/* A conflict copy goes once the host has the guest's version in another way. */
static void drop_copy(struct writer *writer, struct file *file)
{
	struct step step = merge_drop_copy(writer->merge, file);

	file->has_conflict = false;
	if (step.action == ACTION_DROP_COPY)
		queue(writer, step);
	else
		free(step.copy);
}

static bool writes(const struct step *step)
{
	return step->action == ACTION_TAKE || step->action == ACTION_COPY ||
	       step->action == ACTION_RESTORE;
}

static bool is_pending(struct writer *writer, const struct file *file, enum phase phase)
{
	struct stat st;

	if (file->is_done || !merge_selects(writer->merge, file))
		return false;
	if (file->base.type != ABSENT || file->guest.type == ABSENT || file->withheld ||
	    file->is_diverged || file->is_git_data || (phase != PHASE_WRITE && !writer->failures))
		return true;
	return tree_stat(&writer->merge->host, file->path, &st) < 0 ||
	       version_type_of(&st) != file->guest.type;
}

static void finish_without_write(struct writer *writer, const struct step *step)
{
	struct file *file = step->file;

	if (step->action == ACTION_FAIL) {
		errno = ENODATA;
		add_failure(writer, "find the sandbox's version of", file->path);
		file->is_done = true;
		return;
	}
	if (step->note || (writer->merge->is_export && file->guest.type == ABSENT &&
			   step->action == ACTION_AGREE))
		report(writer, step);
	update_baseline(step);
	if (!file->is_git_data)
		file->seen = file->guest;
	file->is_done = true;
}

static void plan_file(struct writer *writer, struct file *file, enum phase phase)
{
	struct step step = merge_decide(writer->merge, file);

	if (step.action == ACTION_WITHHOLD) {
		withhold(writer, &step);
		if (file->is_done)
			return;
		step = merge_decide(writer->merge, file); /* a diverged file may be restored */
	}

	const bool deletes = writes(&step) && step.next.type == ABSENT;
	const bool needs_empty_dir = restores_kind(&step) && step.host.type == ARCHIVE_DIR;
	if ((phase == PHASE_WRITE && (deletes || needs_empty_dir)) ||
	    (phase == PHASE_DELETE && writes(&step) && !deletes) || (deletes && writer->failures)) {
		free(step.copy);
		return;
	}
	if (file->has_conflict && step.action != ACTION_COPY && step.action != ACTION_FAIL &&
	    (step.action != ACTION_NONE || file->is_diverged))
		drop_copy(writer, file);
	if (writes(&step)) {
		queue(writer, step);
		return;
	}
	if (step.action == ACTION_AGREE && file->guest.type == ABSENT && !step.note)
		step.kind = CHANGE_DELETED;
	finish_without_write(writer, &step);
	free(step.copy);
}

static void clear_the_way(struct writer *writer)
{
	const struct baseline *baseline = writer->merge->baseline;

	for_each_file_but_root(file, baseline) {
		if (!merge_changes_kind(file) || !is_pending(writer, file, PHASE_CLEAR))
			continue;

		const struct step step = merge_clear(writer->merge, file);
		if (!step.action)
			continue;
		if (file->base.type == ARCHIVE_DIR) {
			for (struct file *within = baseline_past(baseline, file); --within > file;)
				plan_file(writer, within, PHASE_CLEAR);
		}
		queue(writer, step);
	}
	apply_queued(writer, PHASE_CLEAR);
}

/* Returns whether there was anything to do. */
static bool run_pass(struct writer *writer, enum phase phase)
{
	const struct baseline *baseline = writer->merge->baseline;
	const size_t count = baseline_count(baseline);

	for (size_t i = 1; i < count; i++) {
		struct file *file = baseline_at(baseline, phase == PHASE_DELETE ? count - i : i);
		const bool is_new_name = file->base.type == ABSENT && file->guest.type != ABSENT &&
					 !file->is_diverged;

		if (!(phase == PHASE_DELETE && is_new_name) && is_pending(writer, file, phase))
			plan_file(writer, file, phase);
	}

	const bool has_steps = writer->steps.len;
	apply_queued(writer, phase);
	return has_steps;
}

static void write_files(struct writer *writer)
{
	struct err later;
	int passes = 0;

	clear_the_way(writer);
	run_pass(writer, PHASE_WRITE);
	if (!writer->failures)
		run_pass(writer, PHASE_DELETE);
	while (run_pass(writer, PHASE_LATE) && !writer->failures) {
		errno = EBUSY;
		if (++passes > LATE_PASSES)
			add_failure(writer, "write to files that keep changing in",
				    writer->merge->root);
	}
	if (tree_apply_modes(&writer->merge->host,
			     writer->failures ? &later : writer->first_failure) < 0)
		writer->failures++;
	if (journal_sync(&writer->withheld) < 0)
		add_failure(writer, "sync", "what is withheld");
}

static bool withholds_any(const struct baseline *baseline)
{
	for_each_file(file, baseline) {
		if (file->withheld)
			return true;
	}
	return false;
}

int write_back(struct merge *merge, struct err *e)
{
	const size_t first_change = changes_count(merge->changes);
	const bool moves_refs = !merge->only;
	const bool needs_journals = !merge->is_export || withholds_any(merge->baseline);
	scoped_fd journals = needs_journals ? journals_open(merge->root, true, e) : -1;
	scoped(writer_close) struct writer writer = {
		.merge = merge,
		.journal = JOURNAL_INIT(journals, JOURNAL_WRITE),
		.withheld = JOURNAL_INIT(journals, JOURNAL_WITHHELD),
		.link_sources = json_object(),
		.first_failure = e,
	};

	if ((needs_journals && journals < 0) || (moves_refs && checkouts_import(merge, e) < 0))
		return -1;
	write_files(&writer);
	if (changes_count(merge->changes) > first_change && !merge->is_export)
		ignored_mark(merge);
	journal_finish(&writer.withheld);
	if (writer.failures > 1)
		return wrap(e, "%zu paths failed, first", writer.failures);
	if (writer.failures || (moves_refs && checkouts_finish(merge, &writer.journal, e) < 0))
		return -1;
	merge->is_written_back = moves_refs;
	journal_finish(&writer.journal);
	if (journals >= 0)
		journals_trim(journals);
	return 0;
}

static int journal_resolved(struct merge *merge, struct journal *journal, const struct file *file)
{
	scoped_heap char *copy = conflict_copy_name(file->path, merge->conflict_id);
	struct blob blob;

	if (file->seen.type == ARCHIVE_DIR || !blobs_find(merge->blobs, file->seen.hash, &blob))
		return 0;
	changes_add(merge->changes, CHANGE_DELETED, copy, false,
		    "the conflict is resolved; 'wick undo' brings this back");
	return journal_add_blob(journal, copy, file->seen, blob);
}

int write_back_resolved(struct merge *merge, struct err *e)
{
	scoped_fd journals = -1;
	scoped_journal journal = JOURNAL_INIT(-1, JOURNAL_WRITE);

	for_each_file(file, merge->baseline) {
		if (!file->is_resolved ||
		    versions_match(version_at(&merge->host, file->path), file->seen))
			continue;
		if (journals < 0)
			journal.dir = journals = journals_open(merge->root, true, e);
		if (journals < 0)
			return -1;
		if (journal_resolved(merge, &journal, file) < 0)
			return fail_errno(e, "keep the sandbox's %s in the journal", file->path);
	}
	if (journal_sync(&journal) < 0)
		return fail_errno(e, "sync the journal");
	journal_finish(&journal);
	return 0;
}
