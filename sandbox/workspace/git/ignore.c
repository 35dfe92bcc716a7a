#include "sandbox/workspace/git/ignore.h"

#include "sandbox/workspace/git/config.h"

#define WORK_TREES_MAX 64

/* Outside a repository, these are taken for ignored. */
#define USUAL PATTERNS("node_modules", "__pycache__", ".venv", ".*_cache", ".tox", ".gradle")

static void hash_output(const struct repository *repository, struct git_call call,
			struct buffer *hashes)
{
	call.uses_user_config = call.allows_status_1 = true;
	(void)!git_hash_paths(repository, call, hashes, &(struct err){ 0 });
}

/* With the index, Git would go through all of it for each path, so tracked files come second. */
void ignored_find(const struct repository *repository, const struct buffer *paths,
		  struct buffer *ignored)
{
	struct git_call check = GIT("check-ignore", "--no-index", "-z", "--stdin");
	scoped_buffer literal = { 0 }, matched = { 0 }, tracked = { 0 };

	if (!paths->len)
		return;
	for_each_string(path, paths)
		strings_printf(&literal, "./%s", path); /* so that a ':' is no pathspec magic */
	check.input = &literal;
	hash_output(repository, check, &matched);
	if (matched.len)
		hash_output(repository,
			    GIT("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"),
			    &tracked);
	for_each_in(uint64_t, hash, &matched) {
		if (!hashes_include(&tracked, *hash))
			buffer_append(ignored, hash, sizeof(*hash));
	}
}

static bool is_of_file(const struct change *change)
{
	return change->kind <= CHANGE_DELETED && !git_dir_end(change->path);
}

/* The paths beneath @top in the workspace are those that begin with @prefix in a repository. */
struct scope {
	const char *top, *prefix;
};

static char *path_for_git(struct scope scope, const char *path, size_t len)
{
	const size_t skipped = strcmp(scope.top, ARCHIVE_ROOT) == 0 ? 0 : strlen(scope.top) + 1;

	if (len <= skipped)
		return NULL;
	return xasprintf("%s%.*s", scope.prefix, (int)(len - skipped), path + skipped);
}

static void add_text(struct buffer *list, char *owned)
{
	if (owned)
		buffer_append(list, owned, strlen(owned) + 1);
	free(owned);
}

/* Lists each path, and each of its folders that the previous path does not lie in. */
static void list_paths(const struct changes *changes, struct scope scope, struct buffer *paths)
{
	const char *last = "";

	for_each_change(change, changes) {
		const char *path = change->path;

		if (!is_of_file(change) || !path_is_within(path, scope.top))
			continue;
		for (const char *slash = path; (slash = strchr(slash + 1, '/')) && slash[1];) {
			if (strncmp(path, last, slash + 1 - path) != 0)
				add_text(paths, path_for_git(scope, path, slash + 1 - path));
		}
		add_text(paths, path_for_git(scope, path, strlen(path)));
		last = path;
	}
}

static bool is_among(const struct buffer *ignored, struct scope scope, const char *path, size_t len)
{
	scoped_heap char *name = path_for_git(scope, path, len);

	return name && hashes_include(ignored, archive_hash(name));
}

/* A summary shows the topmost ignored folder, or else the file's folder, or else the file. */
static size_t length_to_sum_by(const struct buffer *ignored, struct scope scope, const char *path)
{
	size_t len = 0;

	if (!is_among(ignored, scope, path, strlen(path)))
		return 0;
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		len = slash + 1 - path;
		if (is_among(ignored, scope, path, len))
			break;
	}
	return len ?: strlen(path);
}

static void mark_within(struct changes *changes, const struct repository *repository,
			const char *top, const char *prefix)
{
	const struct scope scope = { .top = top, .prefix = prefix };
	scoped_buffer paths = { 0 }, ignored = { 0 };

	list_paths(changes, scope, &paths);
	ignored_find(repository, &paths, &ignored);
	for_each_change(change, changes) {
		if (is_of_file(change) && path_is_within(change->path, scope.top) &&
		    !change->ignored_len)
			change->ignored_len = length_to_sum_by(&ignored, scope, change->path);
	}
}

static void mark_usual(struct changes *changes)
{
	for_each_change(change, changes) {
		for (const char *name = change->path, *slash;
		     is_of_file(change) && !change->ignored_len && (slash = strchr(name, '/'));
		     name = slash + 1) {
			scoped_heap char *dir = xasprintf("%.*s", (int)(slash - name), name);

			if (matches_any(dir, USUAL, 0))
				change->ignored_len = slash + 1 - change->path;
		}
	}
}

void ignored_mark(struct merge *merge)
{
	struct changes *changes = merge->changes;
	scoped_repository around = { 0 };
	size_t count = 0;

	if (repository_open_around(&around, merge->root)) {
		const char *below = merge->root + strlen(around.work_tree);
		scoped_heap char *prefix = *below ? xasprintf("%s/", below + 1) : xstrdup("");

		mark_within(changes, &around, ARCHIVE_ROOT, prefix);
	} else {
		mark_usual(changes);
	}
	for_each_file(file, merge->baseline) {
		if (strcmp(path_last_name(file->path), GIT_DIR) != 0 || !strchr(file->path, '/') ||
		    ++count > WORK_TREES_MAX)
			continue;

		scoped_heap char *top = path_parent(file->path),
				 *work_tree = path_join(merge->root, top);
		scoped_repository repository = { 0 };
		if (repository_open(&repository, work_tree, merge->root))
			mark_within(changes, &repository, top, "");
	}
}
