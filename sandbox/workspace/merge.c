#include "sandbox/workspace/merge.h"

#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/checkout.h"

#define COPY_INFIX ".wick-"
#define COPY_DIGITS 8
#define COPIES_MAX 100 /* of one file, each of which the user has edited */
#define ONE_SIDE_DELETED "one side deleted it, and the other's version is kept"

struct tree merge_tree(int dir)
{
	struct stat st;
	const bool uses_owner = geteuid() == 0 && fstat(dir, &st) == 0 && st.st_uid != 0;

	return (struct tree)TREE_INIT(dir, uses_owner ? st.st_uid : (uid_t)-1,
				      uses_owner ? st.st_gid : (gid_t)-1);
}

char *conflict_copy_name(const char *path, uint32_t conflict_id)
{
	const char *name = path_last_name(path);
	const size_t kept = strnlen(name, NAME_MAX - strlen(COPY_INFIX) - COPY_DIGITS);

	return xasprintf("%.*s" COPY_INFIX "%0*" PRIx32, (int)(name + kept - path), path,
			 COPY_DIGITS, conflict_id);
}

bool is_conflict_copy_name(const char *path)
{
	const char *extension = strrchr(path, '.');

	return extension && strlen(extension) == strlen(COPY_INFIX) + COPY_DIGITS &&
	       strncmp(extension, COPY_INFIX, strlen(COPY_INFIX)) == 0 &&
	       strspn(extension + strlen(COPY_INFIX), "0123456789abcdef") == COPY_DIGITS;
}

struct item *paths_find_nearest(const struct index *paths, const char *root, const char *path)
{
	scoped_heap char *absolute = path_join(root, path);
	struct item *item = NULL;

	for (char *end = strchr(absolute, '\0'); end && !item; end = strrchr(absolute, '/')) {
		*end = '\0';
		item = index_find(paths, absolute);
	}
	return item;
}

bool merge_selects(const struct merge *merge, const struct file *file)
{
	if (!merge->only)
		return true;

	scoped_heap char *absolute = path_join(merge->root, file->path);
	for_each_item(item, merge->only) {
		if (file->guest.type == ARCHIVE_DIR && path_is_beneath(item->entry.path, absolute))
			return true;
	}
	return paths_find_nearest(merge->only, merge->root, file->path);
}

bool merge_find_blob(struct merge *merge, const struct file *file, struct blob *blob)
{
	*blob = file->item ? blob_of_item(file->item, merge->archive) : (struct blob){ 0 };
	return file->item || !has_content(file->guest) ||
	       blobs_find(merge->blobs, file->guest.hash, blob);
}

static struct blob open_host_file(struct merge *merge, const char *path)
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
	blob = open_host_file(merge, file->path);

	scoped_fd fd = blob.fd;
	return blob_read(blob, size_max);
}

static void read_host_version(struct merge *merge, struct step *step)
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

static bool is_synced(const struct file *file)
{
	return !file->is_git_data && !file->withheld && !file->is_diverged && !file->is_deferred;
}

struct step merge_clear(struct merge *merge, struct file *file)
{
	struct step step = { .file = file, .kind = CHANGE_DELETED };

	read_host_version(merge, &step);
	if (merge_changes_kind(file) && is_synced(file) && versions_match(step.host, file->base))
		step.action = ACTION_TAKE;
	return step;
}

/* The length of the first folder in @path where the host keeps something else; or 0. */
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
		return conflict_copy_name(file->path, merge->conflict_id + number);

	scoped_heap char *dir = xasprintf("%.*s", (int)obstacle, file->path);
	scoped_heap char *dirs_copy = conflict_copy_name(dir, merge->conflict_id + number);
	return xasprintf("%s%s", dirs_copy, file->path + obstacle);
}

/* A conflict has one copy, which is kept up to date. A copy that the user has edited stays. */
static void find_copy(struct merge *merge, struct step *step)
{
	const struct file *file = step->file;

	for (uint32_t number = 0; number < COPIES_MAX; number++) {
		free(step->copy);
		step->copy = name_copy(merge, file, number);
		read_host_version(merge, step);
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
	const struct blob ours = open_host_file(merge, step->file->path);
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

/* Both sides have changed a file. Its mode and its content are merged separately. */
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
	} else if (is_absent && !is_as_base && !merge->is_export) {
		step->kind = CHANGE_CONFLICT;
		step->note = ONE_SIDE_DELETED;
	}
}

static void decide_diverged(struct merge *merge, struct step *step)
{
	struct file *file = step->file;

	if (!file->is_written)
		return;
	read_host_version(merge, step);
	step->next = file->base;
	if (!versions_match(step->host, file->written) || versions_match(step->host, file->base) ||
	    (has_content(file->base) && !blobs_find(merge->blobs, file->base.hash, &step->blob)))
		return;
	step->action = ACTION_RESTORE;
	step->kind = change_between(step->host, file->base);
	step->note = "the sandbox's version is now on its branch";
}

struct step merge_decide(struct merge *merge, struct file *file)
{
	struct step step = { .file = file, .next = file->guest };
	const bool is_new = !versions_match(file->guest, file->seen);

	if (file->is_git_data || file->is_deferred)
		return step;
	if (file->is_diverged && !(file->withheld && is_new)) {
		decide_diverged(merge, &step);
		return step;
	}
	if (versions_match(file->guest, file->base)) {
		step.action = (is_new || file->has_conflict) && !file->is_diverged ? ACTION_AGREE :
										     ACTION_NONE;
		return step;
	}
	read_host_version(merge, &step);
	if (versions_match(step.host, file->guest)) {
		step.action = ACTION_AGREE;
	} else if (file->withheld && !is_new) {
		step.action = ACTION_NONE;
	} else if (!merge_find_blob(merge, file, &step.blob)) {
		step.action = ACTION_FAIL;
	} else if (file->withheld) {
		step.action = ACTION_WITHHOLD;
		step.kind = CHANGE_WITHHELD;
		step.note = guard_explain(file->withheld);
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
	for_each_file(file, merge->baseline) {
		scoped_heap char *copy = file->has_conflict ? name_copy(merge, file, 0) : NULL;

		if (!copy || tree_has(&merge->host, copy))
			continue;
		file->base = file->seen;
		file->stamp = 0;
		file->has_conflict = false;
		file->is_resolved = true;
	}
}

/* A plan may need the guest's version of a file that the guest has not sent, as it is unchanged. */
static int check_contents(struct merge *merge, struct err *e)
{
	struct blob blob;

	for_each_file(file, merge->baseline) {
		const bool is_needed = !file->is_git_data && !file->withheld &&
				       !file->has_conflict &&
				       !versions_match(file->guest, file->base);

		if (is_needed && !merge_find_blob(merge, file, &blob))
			return fail_as(e, ERR_CORRUPT, "the sandbox's version of %s is missing",
				       file->path);
	}
	return 0;
}

static int read_archive(struct merge *merge, struct err *e)
{
	struct index *received = &merge->received;

	if (lseek(merge->archive, 0, SEEK_SET) < 0)
		return fail_errno(e, "read the sandbox's changes");
	if (index_read(received, merge->archive, merge->size_max, e) < 0)
		return -1;
	if (index_at(received, 0)->entry.header.type != ARCHIVE_DIR)
		return fail(e, "the sandbox sent a file in place of the folder");
	for (size_t i = 1; i < index_count(received); i++) {
		const struct item *item = index_at(received, i);

		/* An honest agent leaves excluded paths out. */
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
				       .is_export = merge->is_export };
	git_reset_cpu_budget();
	if (read_archive(merge, e) < 0)
		return -1;
	baseline_set_guest_versions(merge->baseline, &merge->received);
	end_resolved_conflicts(merge);
	if (checkouts_find(merge, e) < 0 || guard_withhold_changes(&merge->guard, e) < 0 ||
	    checkouts_plan(merge, e) < 0)
		return -1;
	return merge->is_stored_archive || merge->is_export ? 0 : check_contents(merge, e);
}

void merge_close(struct merge *merge)
{
	if (!merge->guard.host)
		return;
	checkouts_close(merge);
	guard_close(&merge->guard);
	index_free(&merge->received);
	tree_close(&merge->host);
}
