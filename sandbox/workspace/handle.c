#include "sandbox/workspace/handle.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/checkout.h"

#define READ_ONLY ":ro"
#define PATTERNS_MAX 256

void workspace_close(struct workspace *workspace)
{
	fd_drop(&workspace->dir);
	fd_drop(&workspace->lock);
	fd_drop(&workspace->workspace_cache.dir);
	baseline_free(&workspace->baseline);
	blobs_free(&workspace->blobs);
	secrets_free(&workspace->secrets);
	buffer_free(&workspace->shipment.removed);
	changes_free(&workspace->shipment.not_sent);
	free(workspace->path);
	free(workspace->excludes);
	free(workspace->includes);
}

int workspace_open_dir(struct workspace *workspace, const char *path, struct err *e)
{
	workspace->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (workspace->dir < 0)
		return fail_errno(e, "open the workspace '%s'", path);

	scoped_heap char *own = path_at_fd(workspace->dir, ".");
	workspace->path = realpath(own, NULL) ?: xstrdup(path);
	return 0;
}

/* Returns them as lines; or NULL. */
static char *join_patterns(const char *option, char *const *patterns, struct err *e)
{
	struct buffer lines = { 0 };

	for (size_t i = 0; patterns && patterns[i]; i++) {
		if (i == PATTERNS_MAX || !*patterns[i] || strlen(patterns[i]) >= KiB ||
		    strchr(patterns[i], '\n')) {
			buffer_free(&lines);
			(void)fail(
				e,
				"%s '%.200s' is invalid; give up to %d patterns, each one line of "
				"under 1 KiB",
				option, patterns[i], PATTERNS_MAX);
			return NULL;
		}
		buffer_printf(&lines, "%s\n", patterns[i]);
	}
	buffer_append_u8(&lines, '\0');
	return (char *)lines.bytes;
}

int workspace_open(struct workspace *workspace, const char *text, char *const *excludes,
		   char *const *includes, struct err *e)
{
	scoped_heap char *given = xstrdup(text);
	char *colon = strrchr(given, ':');

	workspace->excludes = join_patterns("--exclude", excludes, e);
	workspace->includes = workspace->excludes ? join_patterns("--include", includes, e) : NULL;
	if (!workspace->includes)
		return -1;
	workspace->is_read_only = colon && strcmp(colon, READ_ONLY) == 0;
	if (workspace->is_read_only)
		*colon = '\0';
	if (workspace_open_dir(workspace, given, e) < 0)
		return -1;
	if (workspace_writes_back(workspace) && faccessat(workspace->dir, ".", W_OK, 0) < 0) {
		(void)fail_errno(e, "write to the workspace '%s'", given);
		return advise(e, "add '" READ_ONLY "' to bring nothing back");
	}
	return 0;
}

json_t *workspace_describe(const struct workspace *workspace, struct err *e)
{
	json_t *json = json_pack("{ss ss ss}", "path", workspace->path, "excludes",
				 workspace->excludes, "includes", workspace->includes);

	if (!json)
		(void)fail(e, "the workspace's path or a pattern is not UTF-8, which stored "
			      "settings must be");
	return json;
}

int workspace_reopen(struct workspace *workspace, json_t *description, struct err *e)
{
	workspace->excludes = xstrdup(text_at(description, "excludes"));
	workspace->includes = xstrdup(text_at(description, "includes"));
	if (workspace_open_dir(workspace, text_at(description, "path"), e) < 0)
		return -1;
	/* Another sandbox, whose workspace holds this one, may have planted it. */
	if (strcmp(workspace->path, text_at(description, "path")) != 0)
		return fail(e,
			    "the workspace %s now leads through a link; put the folder back, or "
			    "use 'wick cp'",
			    text_at(description, "path"));
	return 0;
}

struct merge workspace_merge(struct workspace *workspace, const struct record *record, int archive)
{
	return (struct merge){ .dir = workspace->dir,
			       .archive = archive,
			       .root = workspace->path,
			       .excludes = workspace->excludes,
			       .sandbox_id = record->id,
			       .baseline = &workspace->baseline,
			       .blobs = &workspace->blobs,
			       .size_max = transfer_size_max(record->size),
			       .suffix = workspace->suffix };
}

struct scan workspace_scan(struct workspace *workspace, const struct secrets *secrets)
{
	return (struct scan){ .dir = workspace->dir,
			      .root = workspace->path,
			      .excludes = workspace->excludes,
			      .includes = workspace->includes,
			      .secrets = secrets,
			      .baseline = &workspace->baseline,
			      .blobs = &workspace->blobs };
}

static void add_hash(struct buffer *hashes, struct version version)
{
	if (version.type == ARCHIVE_FILE || version.type == ARCHIVE_SYMLINK)
		buffer_append(hashes, &version.hash, sizeof(version.hash));
}

int workspace_store_blobs(struct workspace *workspace, const struct record *record,
			  enum durability durability, struct err *e)
{
	const struct baseline *baseline = &workspace->baseline;
	scoped_buffer needed = { 0 }, needed_if_text = { 0 };

	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		const bool is_git_state = checkout_needs_content(file->path);

		if (is_git_state || file->is_apart || !versions_match(file->seen, file->base))
			add_hash(&needed, file->seen);
		if (is_git_state)
			add_hash(&needed, file->base);
		else if (!git_dir_end(file->path))
			add_hash(&needed_if_text, file->base);
	}
	hashes_sort(&needed);
	hashes_sort(&needed_if_text);
	workspace->blobs.dir = record->dir;

	const int result = blobs_store(&workspace->blobs, &needed, &needed_if_text, durability, e);
	blobs_free(&workspace->blobs);
	return result;
}

/* Until a pause has synced the guest's disk, a boot from that would make files look deleted. */
static const char *baseline_name(const struct workspace *workspace, const struct record *record)
{
	return workspace->is_for_run && !record_has_flag(record, RECORD_WORKSPACE) ?
		       RECORD_UNSYNCED_WORKSPACE :
		       RECORD_WORKSPACE;
}

int workspace_save(struct workspace *workspace, const struct record *record, struct err *e)
{
	const enum durability durability = workspace->is_for_run ? IN_CACHE : ON_DISK;

	baseline_end_sync(&workspace->baseline);
	if (workspace_store_blobs(workspace, record, durability, e) < 0)
		return -1;
	return baseline_save(&workspace->baseline, record->dir, baseline_name(workspace, record),
			     durability, e);
}

int workspace_load(struct workspace *workspace, const struct record *record, struct err *e)
{
	blobs_free(&workspace->blobs);
	workspace->blobs.dir = record->dir;
	return baseline_load(&workspace->baseline, record->dir, baseline_name(workspace, record),
			     e);
}
