#include "sandbox/workspace/handle.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/workspace/git/checkout.h"

#define READ_ONLY ":ro"
#define PATTERNS_MAX 256

struct workspace *workspace_new(void)
{
	struct workspace *workspace = xzalloc(sizeof(*workspace));

	*workspace = (struct workspace){ .dir = -1, .lock = -1, .blobs.dir = -1, .cache.dir = -1 };
	return workspace;
}

void workspace_close(struct workspace **handle)
{
	struct workspace *workspace = *handle;

	if (!workspace)
		return;
	fd_drop(&workspace->dir);
	fd_drop(&workspace->lock);
	fd_drop(&workspace->cache.dir);
	baseline_free(&workspace->baseline);
	blobs_free(&workspace->blobs);
	secrets_free(&workspace->secrets);
	buffer_free(&workspace->upload.removed);
	changes_free(&workspace->upload.not_sent);
	record_copy_free(&workspace->record);
	json_decref(workspace->description);
	free(workspace->path);
	free(workspace->excludes);
	free(workspace->includes);
	free(workspace);
	*handle = NULL;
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

int join_patterns(char **joined, const char *option, char *const *patterns, struct err *e)
{
	scoped_buffer lines = { 0 };

	for (size_t i = 0; patterns && patterns[i]; i++) {
		if (i == PATTERNS_MAX || !*patterns[i] || strlen(patterns[i]) >= KiB ||
		    strchr(patterns[i], '\n'))
			return fail(e,
				    "%s '%.200s' is invalid; give up to %d patterns, each one line "
				    "of under 1 KiB",
				    option, patterns[i], PATTERNS_MAX);
		buffer_printf(&lines, "%s\n", patterns[i]);
	}
	buffer_append_u8(&lines, '\0');
	*joined = xstrdup((char *)lines.bytes);
	return 0;
}

/* A description lets another process sync the sandbox. A temporary one can do without. */
static int describe(struct workspace *workspace, struct err *e)
{
	workspace->description = json_pack("{ss ss ss sb sO*}", "path", workspace->path, "excludes",
					   workspace->excludes, "includes", workspace->includes,
					   "review", workspace->needs_review, "of_run",
					   workspace->use == WORKSPACE_RUN ? json_true() : NULL);
	if (!workspace->description &&
	    (workspace->use == WORKSPACE_KEPT || workspace->needs_review))
		return fail(e, "the workspace's path or a pattern is not UTF-8, which stored "
			       "settings must be");
	return 0;
}

static int open_new(struct workspace *workspace, const struct workspace_spec *spec, struct err *e)
{
	scoped_heap char *dir = xstrdup(spec->dir);
	char *colon = strrchr(dir, ':');

	workspace->user = spec->user;
	workspace->use = spec->use;
	workspace->needs_review = spec->needs_review;
	workspace->is_exported = spec->is_exported;
	workspace->is_read_only = colon && strcmp(colon, READ_ONLY) == 0;
	if (workspace->is_read_only)
		*colon = '\0';
	if (join_patterns(&workspace->excludes, "--exclude", spec->excludes, e) < 0 ||
	    join_patterns(&workspace->includes, "--include", spec->includes, e) < 0 ||
	    workspace_open_dir(workspace, dir, e) < 0)
		return -1;
	if (!workspace_writes_back(workspace))
		return 0;
	if (faccessat(workspace->dir, ".", W_OK, 0) < 0) {
		(void)fail_errno(e, "write to the workspace '%s'", dir);
		return advise(e, "add '" READ_ONLY "' to bring nothing back");
	}
	return describe(workspace, e);
}

struct workspace *workspace_open(const struct workspace_spec *spec, struct err *e)
{
	struct workspace *workspace = workspace_new();

	if (open_new(workspace, spec, e) < 0)
		workspace_close(&workspace);
	return workspace;
}

json_t *record_workspace(const struct record *record)
{
	return json_object_get(record->json, "workspace");
}

static int open_stored(struct workspace *workspace, const struct record *record, struct err *e)
{
	scoped_heap char *lock_name = xasprintf("workspace of %jx", (uintmax_t)record->identity);
	json_t *description = record_workspace(record);
	const char *path = text_or_null_at(description, "path");

	if (!path)
		return fail(e,
			    "sandbox '%s' has no workspace that comes back; give --workspace to "
			    "'wick create'",
			    record->id);
	workspace->use = WORKSPACE_KEPT;
	workspace->excludes = xstrdup(text_at(description, "excludes"));
	workspace->includes = xstrdup(text_at(description, "includes"));
	workspace->needs_review = flag_at(description, "review", false);
	workspace->conflict_id = (uint32_t)record->identity;
	workspace->lock = store_lock(lock_name, e);
	if (workspace->lock < 0 || workspace_open_dir(workspace, path, e) < 0)
		return -1;
	/* Another sandbox, whose workspace contains this one, may have planted a link. */
	if (strcmp(workspace->path, path) != 0)
		return fail(e,
			    "the workspace %s now leads through a link; put the folder back, or "
			    "use 'wick cp'",
			    path);
	if (!record_has_flag(record, RECORD_WORKSPACE) &&
	    record_has_flag(record, RECORD_UNSYNCED_WORKSPACE))
		return fail(
			e,
			"the disk of sandbox '%s' may lack files that it was sent, which a sync "
			"would delete; use 'wick cp --as-workspace %s:" AGENT_WORKSPACE " FOLDER'",
			record->id, record->id);
	return 0;
}

struct workspace *workspace_reopen(struct sandbox *sandbox, struct err *e)
{
	struct workspace *workspace = workspace_new();

	workspace_attach(workspace, sandbox, NULL);
	if (open_stored(workspace, &workspace->record, e) < 0)
		workspace_close(&workspace);
	return workspace;
}

void workspace_attach(struct workspace *workspace, struct sandbox *sandbox,
		      const struct sync_options *options)
{
	record_copy_free(&workspace->record);
	workspace->record = sandbox_record(sandbox);
	workspace->options = options ? *options : (struct sync_options){ .signal_fd = -1 };
}

const char *workspace_path(const struct workspace *workspace)
{
	return workspace->path;
}

bool workspace_writes_back(const struct workspace *workspace)
{
	return workspace && !workspace->is_read_only && !workspace->is_exported;
}

bool workspace_is_read_only(const struct workspace *workspace)
{
	return workspace->is_read_only;
}

bool workspace_needs_review(const struct workspace *workspace)
{
	return workspace->needs_review;
}

bool workspace_excludes(const struct workspace *workspace, const char *path)
{
	return archive_excludes_within(workspace->excludes, path);
}

char *workspace_find_outside_git_dir(const char *dir)
{
	scoped_repository repository = { 0 };

	git_reset_cpu_budget();
	if (!repository_open(&repository, dir, dir) || path_is_beneath(repository.common, dir))
		return NULL;
	return xstrdup(repository.common);
}

json_t *workspace_list_sandboxes(json_t *all, const char *dir)
{
	json_t *ids = json_array(), *item;
	size_t i;

	json_array_foreach(all, i, item) {
		if (strcmp(text_at(json_object_get(item, "workspace"), "path"), dir) == 0 &&
		    strcmp(text_at(item, "state"), sandbox_state_name(SANDBOX_SNAPSHOT)) != 0)
			json_array_append(ids, json_object_get(item, "id"));
	}
	return ids;
}

int workspace_pick_sandbox(struct sandbox **sandbox, json_t *all, const char *dir,
			   bool awaits_review, struct err *e)
{
	json_auto_t *ids = workspace_list_sandboxes(all, dir);

	for (size_t i = 0; i < json_array_size(ids); i++) {
		scoped_sandbox *candidate = sandbox_open(text_in(ids, i), e);

		if (!candidate)
			continue;

		scoped_record_copy record = sandbox_record(candidate);
		if (awaits_review && !record_has_flag(&record, RECORD_REVIEW))
			continue;
		if (*sandbox)
			return fail(e, "both '%s' and '%s' have this folder; name one",
				    sandbox_id(*sandbox), sandbox_id(candidate));
		*sandbox = candidate;
		candidate = NULL;
	}
	return 0;
}

struct sandbox *workspace_find_sandbox(const char *dir, struct err *e)
{
	json_auto_t *all = sandbox_list(NULL, e);
	struct sandbox *sandbox = NULL;

	if (!all || workspace_pick_sandbox(&sandbox, all, dir, false, e) < 0)
		sandbox_close(&sandbox);
	else if (!sandbox)
		(void)fail(e, "no sandbox has this folder as its workspace; name one");
	return sandbox;
}

struct merge workspace_merge(struct workspace *workspace, int archive)
{
	return (struct merge){ .dir = workspace->dir,
			       .archive = archive,
			       .root = workspace->path,
			       .excludes = workspace->excludes,
			       .sandbox_id = workspace->record.id,
			       .baseline = &workspace->baseline,
			       .blobs = &workspace->blobs,
			       .changes = workspace->options.changes,
			       .size_max = workspace->record.size.disk_mib * MiB,
			       .conflict_id = workspace->conflict_id,
			       .is_last = workspace->use == WORKSPACE_RUN };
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
	if (has_content(version))
		buffer_append(hashes, &version.hash, sizeof(version.hash));
}

int workspace_store_blobs(struct workspace *workspace, enum durability durability, struct err *e)
{
	scoped_buffer needed = { 0 }, needed_if_text = { 0 };

	for_each_file(file, &workspace->baseline) {
		const bool is_git_state = checkout_needs_content(file->path);

		if (is_git_state || file->is_diverged || !versions_match(file->seen, file->base))
			add_hash(&needed, file->seen);
		if (is_git_state)
			add_hash(&needed, file->base);
		else if (!git_dir_end(file->path))
			add_hash(&needed_if_text, file->base);
	}
	hashes_sort(&needed);
	hashes_sort(&needed_if_text);
	workspace->blobs.dir = workspace->record.dir;

	const int result = blobs_store(&workspace->blobs, &needed, &needed_if_text, durability, e);
	blobs_free(&workspace->blobs);
	return result;
}

/* Until a pause has synced a run's disk, a boot from that disk would make files look deleted. */
static const char *baseline_name(const struct workspace *workspace)
{
	if (workspace->use != WORKSPACE_RUN && !workspace->keeper)
		return RECORD_WORKSPACE;
	return record_has_flag(&workspace->record, RECORD_WORKSPACE) ? RECORD_WORKSPACE :
								       RECORD_UNSYNCED_WORKSPACE;
}

int workspace_save(struct workspace *workspace, struct err *e)
{
	const enum durability durability = workspace->use == WORKSPACE_RUN ? IN_CACHE : ON_DISK;

	baseline_end_sync(&workspace->baseline);
	if (workspace_store_blobs(workspace, durability, e) < 0)
		return -1;
	return baseline_save(&workspace->baseline, workspace->record.dir, baseline_name(workspace),
			     durability, e);
}

int workspace_load(struct workspace *workspace, struct err *e)
{
	const int dir = workspace->record.dir;

	blobs_free(&workspace->blobs);
	workspace->blobs.dir = dir;
	return baseline_load(&workspace->baseline, dir, baseline_name(workspace), e);
}
