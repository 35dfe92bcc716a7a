#include "sandbox/workspace/git/ignore.h"

#include "base/channel.h"
#include "sandbox/workspace/git/config.h"

#define WORK_TREES_MAX 64

/* Outside a repository, these are taken for ignored. */
#define USUAL PATTERNS("node_modules", "__pycache__", ".venv", ".*_cache", ".tox", ".gradle")

static void hash_output(const struct repository *repository, struct git_call call,
			struct buffer *hashes)
{
	call.has_users_settings = call.may_say_no = true;
	(void)!git_hash_paths(repository, call, hashes, &(struct err){ 0 });
}

/* With the index, Git would go through all of that for each path. */
void ignored_find(const struct repository *repository, const struct buffer *paths,
		  struct buffer *ignored)
{
	struct git_call check = GIT("check-ignore", "--no-index", "-z", "--stdin");
	scoped_buffer literal = { 0 }, matched = { 0 }, tracked = { 0 };
	struct message rest = { .bytes = paths->bytes, .len = paths->len };

	if (!paths->len)
		return;
	for (const char *path; (path = message_take_text(&rest));) {
		buffer_printf(&literal, "./%s", path); /* or a ':' would mean more */
		buffer_append_u8(&literal, '\0');
	}
	check.input = &literal;
	hash_output(repository, check, &matched);
	if (matched.len)
		hash_output(repository,
			    GIT("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"),
			    &tracked);
	for (size_t at = 0; at < matched.len; at += sizeof(uint64_t)) {
		if (!hashes_include(&tracked, *(uint64_t *)(matched.bytes + at)))
			buffer_append(ignored, matched.bytes + at, sizeof(uint64_t));
	}
}

static bool is_of_file(const struct change *change)
{
	return change->kind <= CHANGE_DELETED && !git_dir_end(change->path);
}

/* @top is the folder that the paths are to be taken from, as Git's @prefix is. */
struct place {
	const char *top, *prefix;
};

static char *path_for_git(struct place place, const char *path, size_t len)
{
	const size_t skipped = strcmp(place.top, ARCHIVE_ROOT) == 0 ? 0 : strlen(place.top) + 1;

	return len > skipped ?
		       xasprintf("%s%.*s", place.prefix, (int)(len - skipped), path + skipped) :
		       NULL;
}

static void add_text(struct buffer *list, char *owned)
{
	if (owned)
		buffer_append(list, owned, strlen(owned) + 1);
	free(owned);
}

/* Each path, and each folder that the one before it does not lie in. */
static void list_paths(const struct changes *changes, struct place place, struct buffer *paths)
{
	const char *last = "";

	for (size_t i = 0; i < changes_count(changes); i++) {
		const char *path = changes_at(changes, i)->path;

		if (!is_of_file(changes_at(changes, i)) || !path_is_within(path, place.top))
			continue;
		for (const char *slash = path; (slash = strchr(slash + 1, '/')) && slash[1];) {
			if (strncmp(path, last, slash + 1 - path) != 0)
				add_text(paths, path_for_git(place, path, slash + 1 - path));
		}
		add_text(paths, path_for_git(place, path, strlen(path)));
		last = path;
	}
}

static bool is_among(const struct buffer *ignored, struct place place, const char *path, size_t len)
{
	scoped_heap char *name = path_for_git(place, path, len);

	return name && hashes_include(ignored, archive_hash(name));
}

/* The topmost folder that is ignored; or else the one that the file lies in; or else itself. */
static size_t length_to_sum_by(const struct buffer *ignored, struct place place, const char *path)
{
	size_t len = 0;

	if (!is_among(ignored, place, path, strlen(path)))
		return 0;
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		len = slash + 1 - path;
		if (is_among(ignored, place, path, len))
			break;
	}
	return len ?: strlen(path);
}

static void mark_within(struct changes *changes, const struct repository *repository,
			struct place place)
{
	scoped_buffer paths = { 0 }, ignored = { 0 };

	list_paths(changes, place, &paths);
	ignored_find(repository, &paths, &ignored);
	for (size_t i = 0; i < changes_count(changes); i++) {
		struct change *change = changes_at(changes, i);

		if (is_of_file(change) && path_is_within(change->path, place.top) &&
		    !change->ignored_len)
			change->ignored_len = length_to_sum_by(&ignored, place, change->path);
	}
}

static void mark_usual(struct changes *changes)
{
	for (size_t i = 0; i < changes_count(changes); i++) {
		struct change *change = changes_at(changes, i);

		for (const char *name = change->path, *slash;
		     is_of_file(change) && !change->ignored_len && (slash = strchr(name, '/'));
		     name = slash + 1) {
			scoped_heap char *dir = xasprintf("%.*s", (int)(slash - name), name);

			if (matches_any(dir, USUAL, 0))
				change->ignored_len = slash + 1 - change->path;
		}
	}
}

void ignored_mark(struct merge *merge, struct changes *changes)
{
	const struct baseline *baseline = merge->baseline;
	scoped_repository around = { 0 };
	size_t count = 0;

	if (repository_open_around(&around, merge->root)) {
		const char *below = merge->root + strlen(around.work_tree);
		scoped_heap char *prefix = *below ? xasprintf("%s/", below + 1) : xstrdup("");

		mark_within(changes, &around,
			    (struct place){ .top = ARCHIVE_ROOT, .prefix = prefix });
	} else {
		mark_usual(changes);
	}
	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		if (strcmp(path_last_name(file->path), GIT_DIR) != 0 || !strchr(file->path, '/') ||
		    ++count > WORK_TREES_MAX)
			continue;

		scoped_heap char *top = path_parent(file->path),
				 *work_tree = path_join(merge->root, top);
		scoped_repository repository = { 0 };
		if (repository_open(&repository, work_tree, merge->root))
			mark_within(changes, &repository,
				    (struct place){ .top = top, .prefix = "" });
	}
}
