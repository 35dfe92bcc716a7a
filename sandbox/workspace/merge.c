#include "sandbox/workspace/merge.h"

#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/plan_commits.h"

#define COPY_MARK ".wick-"
#define COPY_DIGITS 8
#define COPIES_MAX 100 /* of one file, each of which the user has edited */
#define ONE_SIDE_DELETED "one side deleted it, and the other's version is kept"

struct tree merge_tree(int dir)
{
	struct stat st;
	const bool is_anothers = geteuid() == 0 && fstat(dir, &st) == 0 && st.st_uid != 0;

	return (struct tree)TREE_INIT(dir, is_anothers ? st.st_uid : (uid_t)-1,
				      is_anothers ? st.st_gid : (gid_t)-1);
}

char *merge_copy_name(const char *path, uint32_t suffix)
{
	const char *name = path_last_name(path);
	const size_t kept = strnlen(name, NAME_MAX - strlen(COPY_MARK) - COPY_DIGITS);

	return xasprintf("%.*s" COPY_MARK "%0*" PRIx32, (int)(name + kept - path), path,
			 COPY_DIGITS, suffix);
}

bool merge_is_copy_name(const char *path)
{
	const char *mark = strrchr(path, '.');

	return mark && strlen(mark) == strlen(COPY_MARK) + COPY_DIGITS &&
	       strncmp(mark, COPY_MARK, strlen(COPY_MARK)) == 0 &&
	       strspn(mark + strlen(COPY_MARK), "0123456789abcdef") == COPY_DIGITS;
}

static bool has_content(struct version version)
{
	return version.type == ARCHIVE_FILE || version.type == ARCHIVE_SYMLINK;
}

bool merge_find_blob(struct merge *merge, const struct file *file, struct blob *blob)
{
	*blob = file->item ? blob_of_item(file->item, merge->archive) : (struct blob){ 0 };
	return file->item || !has_content(file->guest) ||
	       blobs_find(merge->blobs, file->guest.hash, blob);
}

static struct blob open_hosts(struct merge *merge, const char *path)
{
	const int fd = tree_open(&merge->host, path);

	return (struct blob){ .size = lseek(fd, 0, SEEK_END), .fd = fd };
}

char *merge_read_text(struct merge *merge, const struct file *file, struct version version,
		      uint64_t size_max)
{
	struct blob blob;

	if (version.type != ARCHIVE_FILE)
		return NULL;
	if (blobs_find(merge->blobs, version.hash, &blob))
		return blob_read(blob, size_max);
	if (version_at(&merge->host, file->path).hash != version.hash)
		return NULL;
	blob = open_hosts(merge, file->path);

	scoped_fd fd = blob.fd;
	return blob_read(blob, size_max);
}

static void look_at_host(struct merge *merge, struct step *step)
{
	const char *path = step->copy ?: step->file->path;
	struct stat st;

	step->host_stamp = 0;
	if (tree_stat(&merge->host, path, &st) == 0 && archive_stamp_is_sure(&st, realtime_ns()))
		step->host_stamp = archive_stamp(path, &st);
	step->host = step->copy ? version_at(&merge->host, path) :
				  file_on_host(step->file, &merge->host);
}

bool merge_changes_kind(const struct file *file)
{
	return file->base.type != ABSENT && file->guest.type != ABSENT &&
	       (file->base.type == ARCHIVE_DIR) != (file->guest.type == ARCHIVE_DIR);
}

static bool crosses(const struct file *file)
{
	return !file->is_gits && !file->hold && !file->is_apart && !file->is_put_off;
}

struct step merge_clear(struct merge *merge, struct file *file)
{
	struct step step = { .file = file, .kind = CHANGE_DELETED };

	look_at_host(merge, &step);
	if (merge_changes_kind(file) && crosses(file) && versions_match(step.host, file->base))
		step.action = ACTION_TAKE;
	return step;
}

/* The length of the folder in @path whose name the host has for something else that stays; or 0. */
static size_t find_obstacle(struct merge *merge, const char *path)
{
	const char *name;
	struct stat st;

	if (tree_find(&merge->host, path, &name) >= 0 || errno == ENOENT)
		return 0;
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		scoped_heap char *dir = xasprintf("%.*s", (int)(slash - path), path);
		struct file *file = baseline_find(merge->baseline, dir);

		if (tree_stat(&merge->host, dir, &st) == 0 && !S_ISDIR(st.st_mode))
			return file && merge_clear(merge, file).action ? 0 : slash - path;
	}
	return 0;
}

static char *name_copy(struct merge *merge, const struct file *file, uint32_t number)
{
	const size_t obstacle = find_obstacle(merge, file->path);

	if (!obstacle)
		return merge_copy_name(file->path, merge->suffix + number);

	scoped_heap char *dir = xasprintf("%.*s", (int)obstacle, file->path);
	scoped_heap char *dirs_copy = merge_copy_name(dir, merge->suffix + number);
	return xasprintf("%s%s", dirs_copy, file->path + obstacle);
}

/* A conflict has one copy, which is kept up to date. One that the user has edited stays. */
static void find_copy(struct merge *merge, struct step *step)
{
	const struct file *file = step->file;

	for (uint32_t number = 0; number < COPIES_MAX; number++) {
		free(step->copy);
		step->copy = name_copy(merge, file, number);
		look_at_host(merge, step);
		if (step->host.type == ABSENT || versions_match(step->host, file->guest) ||
		    (file->has_conflict && versions_match(step->host, file->seen)) ||
		    (step->host.type == ARCHIVE_DIR && file->guest.type == ARCHIVE_DIR))
			return;
	}
	step->action = ACTION_FAIL;
}

struct step merge_drop_copy(struct merge *merge, struct file *file)
{
	struct step step = { .file = file, .action = ACTION_DROP_COPY, .kind = CHANGE_DELETED };

	find_copy(merge, &step);
	if (step.action == ACTION_FAIL || !versions_match(step.host, file->seen))
		step.action = ACTION_NONE;
	return step;
}

static void decide_conflict(struct merge *merge, struct step *step)
{
	const struct file *file = step->file;

	if (file->has_conflict && versions_match(file->guest, file->seen)) {
		step->action = ACTION_NONE;
		return;
	}
	step->action = ACTION_COPY;
	step->kind = file->has_conflict ? CHANGE_MODIFIED : CHANGE_CONFLICT;
	find_copy(merge, step);
}

bool merge_keep_content(struct merge *merge, int content, struct blob *blob)
{
	if (!merge->merged)
		merge->merged = blobs_own(merge->blobs, store_temporary_file(&(struct err){ 0 }));

	struct blob kept = { .offset = lseek(merge->merged, 0, SEEK_END),
			     .size = lseek(content, 0, SEEK_END),
			     .fd = merge->merged };
	if (lseek(content, 0, SEEK_SET) < 0 ||
	    archive_copy(content, kept.fd, kept.size, &kept.hash) < 0)
		return false;
	*blob = kept;
	return true;
}

static bool merge_lines(struct merge *merge, struct step *step)
{
	const struct blob ours = open_hosts(merge, step->file->path);
	scoped_fd ours_fd = ours.fd;
	struct blob base;

	if (!blob_is_text(ours) || !blob_is_text(step->blob) ||
	    !blobs_find(merge->blobs, step->file->base.hash, &base))
		return false;

	scoped_fd result = git_merge_lines(ours, base, step->blob);
	if (result < 0 || !merge_keep_content(merge, result, &step->blob))
		return false;
	step->note = "merged with your edits";
	return true;
}

/* Both sides have changed a file. Its mode and its content are merged apart. */
static bool merge_files(struct merge *merge, struct step *step)
{
	const struct version base = step->file->base, guest = step->file->guest, host = step->host;

	if (host.type != ARCHIVE_FILE || guest.type != ARCHIVE_FILE ||
	    (base.type != ARCHIVE_FILE && host.hash != guest.hash))
		return false;
	if (guest.mode == base.mode || base.type != ARCHIVE_FILE)
		step->next.mode = host.mode;
	if (host.hash != base.hash && host.hash != guest.hash) {
		if (!merge_lines(merge, step))
			return false;
		step->next.hash = step->blob.hash;
	}
	if (versions_match(step->next, host)) {
		step->action = ACTION_AGREE;
		step->note = NULL;
	}
	return true;
}

static void decide_deletion(struct step *step)
{
	const struct file *file = step->file;
	const bool is_dir = file->base.type == ARCHIVE_DIR;

	step->kind = CHANGE_DELETED;
	if (versions_match(step->host, file->base) || (is_dir && step->host.type == ARCHIVE_DIR))
		return;
	step->action = ACTION_AGREE;
	step->kind = CHANGE_CONFLICT;
	step->note = ONE_SIDE_DELETED;
}

static void decide_change(struct merge *merge, struct step *step)
{
	const struct file *file = step->file;
	const bool is_as_base = versions_match(step->host, file->base),
		   is_absent = step->host.type == ABSENT;

	step->kind = file->base.type == ABSENT ? CHANGE_ADDED : CHANGE_MODIFIED;
	if (step->host.type == ARCHIVE_DIR && file->guest.type == ARCHIVE_DIR) {
		step->action = is_as_base ? ACTION_TAKE : ACTION_AGREE;
	} else if (is_absent ? find_obstacle(merge, file->path) :
			       !is_as_base && !merge_files(merge, step)) {
		decide_conflict(merge, step);
	} else if (is_absent && !is_as_base && !merge->is_for_copy) {
		step->kind = CHANGE_CONFLICT;
		step->note = ONE_SIDE_DELETED;
	}
}

static void decide_apart(struct merge *merge, struct step *step)
{
	struct file *file = step->file;

	if (!file->is_written)
		return;
	look_at_host(merge, step);
	step->next = file->base;
	if (!versions_match(step->host, file->written) || versions_match(step->host, file->base) ||
	    (has_content(file->base) && !blobs_find(merge->blobs, file->base.hash, &step->blob)))
		return;
	step->action = ACTION_RESTORE;
	step->kind = file->base.type == ABSENT ? CHANGE_DELETED :
		     step->host.type == ABSENT ? CHANGE_ADDED :
						 CHANGE_MODIFIED;
	step->note = "the sandbox's version is now on its branch";
}

struct step merge_decide(struct merge *merge, struct file *file)
{
	struct step step = { .file = file, .next = file->guest };
	const bool is_new = !versions_match(file->guest, file->seen);

	if (file->is_gits || file->is_put_off)
		return step;
	if (file->is_apart && !(file->hold && is_new)) {
		decide_apart(merge, &step);
		return step;
	}
	if (versions_match(file->guest, file->base)) {
		step.action = (is_new || file->has_conflict) && !file->is_apart ? ACTION_AGREE :
										  ACTION_NONE;
		return step;
	}
	look_at_host(merge, &step);
	if (versions_match(step.host, file->guest)) {
		step.action = ACTION_AGREE;
	} else if (file->hold && !is_new) {
		step.action = ACTION_NONE;
	} else if (!merge_find_blob(merge, file, &step.blob)) {
		step.action = ACTION_FAIL;
	} else if (file->hold) {
		step.action = ACTION_HOLD;
		step.kind = CHANGE_WITHHELD;
		step.note = hold_reason(file->hold);
	} else {
		step.action = ACTION_TAKE;
		if (file->guest.type == ABSENT)
			decide_deletion(&step);
		else
			decide_change(merge, &step);
	}
	return step;
}

/* By removing the copy, the user says that their own file has what they want of it. */
static void end_resolved_conflicts(struct merge *merge)
{
	const struct baseline *baseline = merge->baseline;

	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		scoped_heap char *copy = file->has_conflict ? name_copy(merge, file, 0) : NULL;

		if (!copy || tree_has(&merge->host, copy))
			continue;
		file->base = file->seen;
		file->stamp = 0;
		file->has_conflict = false;
		file->is_settled = true;
	}
}

/* A plan may need the guest's version of a file that the guest has not sent, as it is unchanged. */
static int check_contents(struct merge *merge, struct err *e)
{
	const struct baseline *baseline = merge->baseline;
	struct blob blob;

	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		const bool is_due = !file->is_gits && !file->hold && !file->has_conflict &&
				    !versions_match(file->guest, file->base);

		if (is_due && !merge_find_blob(merge, file, &blob))
			return fail_as(e, ERR_CORRUPT, "the sandbox's version of %s is missing",
				       file->path);
	}
	return 0;
}

static int read_archive(struct merge *merge, struct err *e)
{
	struct index *arrived = &merge->arrived;

	if (lseek(merge->archive, 0, SEEK_SET) < 0)
		return fail_errno(e, "read the sandbox's changes");
	if (index_read(arrived, merge->archive, merge->size_max, e) < 0)
		return -1;
	if (index_at(arrived, 0)->entry.header.type != ARCHIVE_DIR)
		return fail(e, "the sandbox sent a file in place of the folder");
	for (size_t i = 1; i < index_count(arrived); i++) {
		const struct item *item = index_at(arrived, i);

		/* An honest agent has left these out. */
		if (archive_excludes(merge->excludes, item->entry.path))
			return fail(e, "the sandbox sent %s, which is excluded", item->entry.path);
		if (has_content(version_of(item)))
			blobs_add(merge->blobs, blob_of_item(item, merge->archive));
	}
	return 0;
}

int merge_open(struct merge *merge, struct err *e)
{
	merge->host = merge_tree(merge->dir);
	merge->guard = (struct guard){ .host = &merge->host,
				       .root = merge->root,
				       .top = ARCHIVE_ROOT,
				       .baseline = merge->baseline,
				       .blobs = merge->blobs,
				       .is_for_copy = merge->is_for_copy };
	git_begin_job();
	if (read_archive(merge, e) < 0)
		return -1;
	baseline_take_arrived(merge->baseline, &merge->arrived);
	end_resolved_conflicts(merge);
	if (checkouts_find(merge, e) < 0 || guard_hold_changes(&merge->guard, e) < 0)
		return -1;
	if (checkouts_plan(merge, e) < 0)
		return -1;
	return merge->is_stored_archive || merge->is_for_copy ? 0 : check_contents(merge, e);
}

void merge_close(struct merge *merge)
{
	if (!merge->guard.host)
		return;
	checkouts_close(merge);
	guard_close(&merge->guard);
	index_free(&merge->arrived);
	tree_close(&merge->host);
}
