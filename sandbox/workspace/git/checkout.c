#include "sandbox/workspace/git/checkout.h"

#include <fnmatch.h>

#include "base/fd.h"
#include "sandbox/workspace/git/config.h"

#define PACKED_MAX (256 * MiB)
#define LOOSE_MAX (4 * KiB)
#define LOG_MAX MiB
#define SYMBOLIC "ref: "
#define POINTER "gitdir: "

/* Git does not transfer these, and a user may want them. The guard withholds them. */
#define NOT_TRANSFERRED PATTERNS("config", "config.worktree", "hooks", "modules", "lfs/objects")

struct file *checkout_find(const struct checkout *checkout, const char *name)
{
	scoped_heap char *path = path_join(checkout->guest_dir, name);

	return baseline_find(checkout->merge->baseline, path);
}

/* The checkouts are in the order of their ".git", so an outer one may follow an inner one. */
struct checkout *checkout_of(const struct merge *merge, const char *path)
{
	struct checkout *nearest = NULL;

	for_each_checkout(checkout, merge) {
		if (path_is_within(path, checkout->path) && strcmp(path, checkout->path) != 0 &&
		    (!nearest || path_is_within(checkout->path, nearest->path)))
			nearest = checkout;
	}
	return nearest;
}

const char *checkout_git_path(const struct checkout *checkout, const char *path)
{
	return path + (strcmp(checkout->path, ARCHIVE_ROOT) == 0 ? 0 : strlen(checkout->path) + 1);
}

void checkout_list_wanted(const struct checkout *checkout, struct buffer *lines)
{
	const char *head = refs_head(&checkout->guest);

	for_each_item(item, &checkout->tips)
		buffer_printf(lines, "%s\n", item->entry.target);
	if (head && !objects_match(head, refs_head(&checkout->host)))
		buffer_printf(lines, "%s\n", head);
}

int checkout_make_scratch(struct checkout *checkout, struct err *e)
{
	scoped_heap char *objects = path_join(checkout->repository.common, "objects");

	if (!checkout->scratch)
		checkout->scratch = repository_make_scratch(&checkout->repository, objects, e);
	return checkout->scratch ? 0 : -1;
}

bool checkout_needs_content(const char *path)
{
	const char *within = git_dir_end(path);

	return within &&
	       (!*within ||
		matches_any(within,
			    PATTERNS("*/HEAD", "*/index", "*/shallow", "*/packed-refs", "*/refs/*"),
			    0)) &&
	       (!strstr(within, "/logs/") || strstr(within, "/logs/" REFS_STASH));
}

struct reader {
	struct checkout *checkout;
	struct refs *refs;
	bool is_before;
	bool has_missed; /* the content of some file */
};

static struct version version_for(const struct reader *reader, const struct file *file)
{
	if (!file)
		return NO_VERSION;
	return reader->is_before ? file->seen : file->guest;
}

static char *read_text(struct reader *reader, const struct file *file, uint64_t size_max)
{
	const struct version version = version_for(reader, file);
	char *text = file ? merge_read_text(reader->checkout->merge, file, version, size_max) :
			    NULL;

	reader->has_missed |= !text && version.type == ARCHIVE_FILE && !file->item;
	return text;
}

static char *read_named(struct reader *reader, const char *name, uint64_t size_max)
{
	return read_text(reader, checkout_find(reader->checkout, name), size_max);
}

/* Returns the reference that a HEAD has checked out, in its @text; or NULL. */
static const char *symbolic_target(char *text)
{
	if (!text || strncmp(text, SYMBOLIC, strlen(SYMBOLIC)) != 0)
		return NULL;
	*strchrnul(text, '\n') = '\0';
	return text + strlen(SYMBOLIC);
}

/* A loose reference overrides a packed one. */
static void read_packed_and_loose(struct reader *reader)
{
	scoped_heap char *text = read_named(reader, PACKED_REFS, PACKED_MAX);
	struct file *dir = checkout_find(reader->checkout, "refs");
	scoped_refs packed = { 0 };

	refs_parse(&packed, text);
	for_each_file_within(file, reader->checkout->merge->baseline, dir) {
		const char *name = file->path + strlen(reader->checkout->guest_dir) + 1;
		const bool is_lock = fnmatch("*.lock", name, 0) == 0;
		scoped_heap char *loose = is_lock ? NULL : read_text(reader, file, LOOSE_MAX);

		if (loose)
			refs_add(reader->refs, name, loose);
	}
	for_each_item(ref, &packed.all) {
		const struct file *loose = checkout_find(reader->checkout, ref->entry.path);

		if (path_is_beneath(ref->entry.path, "refs") &&
		    version_for(reader, loose).type != ARCHIVE_FILE)
			refs_add(reader->refs, ref->entry.path, ref->entry.target);
	}
}

/* Each line has the previous object, the entry's own, its author, a tab and its message. */
static void read_stashes(struct reader *reader)
{
	scoped_heap char *log = read_named(reader, "logs/" REFS_STASH, LOG_MAX);

	for (char *rest = log, *line; (line = strsep(&rest, "\n"));) {
		const char *object = strchr(line, ' '), *message = strchr(line, '\t');

		if (!object++)
			continue;

		scoped_heap char *name = xasprintf(GUEST_STASHES "/%.12s", object);
		if (refs_add(reader->refs, name, object) && !reader->is_before)
			index_add_pair(&reader->checkout->stash_log, name,
				       message ? message + 1 : "");
	}
}

static void read_work_trees(struct reader *reader, struct index *checked_out)
{
	struct file *dir = checkout_find(reader->checkout, "worktrees");

	for_each_file_within(file, reader->checkout->merge->baseline, dir) {
		const char *within = file->path + strlen(dir->path);

		if (fnmatch("/*/" GIT_HEAD, within, FNM_PATHNAME) != 0)
			continue;

		scoped_heap char *text = read_text(reader, file, LOOSE_MAX);
		scoped_heap char *name = xasprintf(GUEST_WORK_TREES "%.*s",
						   (int)(strrchr(within, '/') - within), within);
		const char *branch = symbolic_target(text);
		if (branch)
			index_add_path(checked_out, branch);
		else if (text)
			refs_add(reader->refs, name, text);
	}
}

static void read_refs(struct reader *reader)
{
	scoped_heap char *head = read_named(reader, GIT_HEAD, LOOSE_MAX);
	const char *branch = symbolic_target(head);
	struct refs *refs = reader->refs;
	scoped_index checked_out = { 0 };

	if (branch)
		refs->current = xstrdup(branch);
	else if (head && refs_add(refs, GIT_HEAD, head))
		refs->current = xstrdup(GIT_HEAD);
	read_packed_and_loose(reader);
	read_stashes(reader);
	read_work_trees(reader, &checked_out);
	index_sort(&refs->all);
	index_drop_repeats(&refs->all, ABSENT);
	for_each_item(each, &checked_out) {
		struct item *ref = index_find(&refs->all, each->entry.path);

		if (ref)
			ref->flags = REF_IS_CHECKED_OUT;
	}
}

static bool is_guest_busy(const struct checkout *checkout)
{
	for (const char *const *name = repository_busy_files; *name; name++) {
		const struct file *marker = checkout_find(checkout, *name);

		if (marker && marker->guest.type != ABSENT &&
		    !versions_match(marker->guest, marker->base))
			return true;
	}
	return false;
}

static int read_state(struct merge *merge, struct checkout *checkout, struct err *e)
{
	struct reader now = { .checkout = checkout, .refs = &checkout->guest };
	struct reader before = { .checkout = checkout,
				 .refs = &checkout->guest_before,
				 .is_before = true };
	const struct file *packed = checkout_find(checkout, PACKED_REFS);
	scoped_heap char *agreed =
		packed ? merge_read_text(merge, packed, packed->base, PACKED_MAX) : NULL;

	read_refs(&now);
	read_refs(&before);
	refs_parse(&checkout->agreed, agreed);
	checkout->is_host_busy = repository_is_busy(&checkout->repository);
	checkout->is_guest_busy = is_guest_busy(checkout);
	if (now.has_missed && !merge->is_stored_archive)
		return fail_as(e, ERR_CORRUPT, "some of the sandbox's references are missing");
	return refs_read_host(&checkout->host, &checkout->repository, e);
}

/* A submodule's ".git" may be a file that names a folder in the outer repository's. */
static char *find_guest_dir(struct merge *merge, const struct file *dot_git)
{
	if (dot_git->guest.type == ARCHIVE_DIR)
		return xstrdup(dot_git->path);

	scoped_heap char *text = merge_read_text(merge, dot_git, dot_git->guest, LOOSE_MAX);
	if (!text || strncmp(text, POINTER, strlen(POINTER)) != 0)
		return NULL;

	char *path = path_parent(dot_git->path);
	*strchrnul(text, '\n') = '\0';
	for (char *rest = text + strlen(POINTER), *name; (name = strsep(&rest, "/"));) {
		scoped_heap char *above = path;

		path = strcmp(name, "..") == 0 ? path_parent(above) : path_join(above, name);
	}

	scoped_heap char *objects = path_join(path, "objects");
	if (git_dir_end(path) && baseline_find(merge->baseline, objects))
		return path;
	free(path);
	return NULL;
}

static void mark_as_git_data(const struct merge *merge, struct file *dir)
{
	const struct file *end = baseline_past(merge->baseline, dir);

	/* The deletion of a Git folder is withheld, and so is listed. */
	dir->is_git_data = dir->guest.type == ARCHIVE_DIR;
	for (struct file *file = dir + 1; file < end; file++) {
		if (file->guest.type == ABSENT || !matches_any(file->path + strlen(dir->path) + 1,
							       NOT_TRANSFERRED, FNM_LEADING_DIR))
			file->is_git_data = true;
	}
}

static int add_checkout(struct merge *merge, struct file *dot_git, struct err *e)
{
	scoped_heap char *path = path_parent(dot_git->path),
			 *work_tree = path_join(merge->root, path);
	struct checkout checkout = { .merge = merge, .pack = -1 };

	/* Through a link, this could be any repository of the host's. */
	if (!tree_has(&merge->host, dot_git->path) ||
	    !repository_open(&checkout.repository, work_tree, merge->root))
		return 0;
	checkout.repository.size_max = merge->size_max;
	checkout.guest_dir = find_guest_dir(merge, dot_git);
	mark_as_git_data(merge, dot_git);
	if (!checkout.guest_dir) {
		repository_close(&checkout.repository);
		return 0;
	}
	checkout.path = xstrdup(path);
	buffer_append(&merge->checkouts, &checkout, sizeof(checkout));
	if (merge->checkouts.len > CHECKOUTS_MAX * sizeof(checkout))
		return fail(e, "there are over %d repositories; exclude some", CHECKOUTS_MAX);

	struct file *dir = baseline_find(merge->baseline, checkout.guest_dir);
	if (dir && dir != dot_git)
		mark_as_git_data(merge, dir);
	return 0;
}

int checkouts_find(struct merge *merge, struct err *e)
{
	for_each_file(file, merge->baseline) {
		const char *end = git_dir_end(file->path);

		/* Not even a new repository comes with a lock. */
		if (end && fnmatch("*.lock", end, 0) == 0)
			file->is_git_data = true;
		if (end && !*end && strcmp(path_last_name(file->path), GIT_DIR) == 0 &&
		    !merge->is_export && add_checkout(merge, file, e) < 0)
			return -1;
	}
	for_each_checkout(checkout, merge) {
		if (read_state(merge, checkout, e) < 0)
			return wrap(e, "read the repository in %s", checkout->repository.work_tree);
	}
	return 0;
}

/* The base of PACKED_REFS is checkout.agreed. That of a busy file says whether the host sent it. */
static bool keeps_base(const struct file *file)
{
	const char *name = path_last_name(file->path);

	return strcmp(name, PACKED_REFS) == 0 ||
	       (file->guest.type != ABSENT && matches_any(name, repository_busy_files, 0));
}

void checkouts_mark_seen(struct merge *merge)
{
	for_each_file(file, merge->baseline) {
		if (!file->is_git_data)
			continue;
		file->seen = file->guest;
		if (!keeps_base(file))
			file_set_synced(file, file->guest, 0);
	}
}

void checkouts_close(struct merge *merge)
{
	for_each_checkout(checkout, merge) {
		free(checkout->path);
		free(checkout->guest_dir);
		repository_close(&checkout->repository);
		refs_free(&checkout->host);
		refs_free(&checkout->guest);
		refs_free(&checkout->guest_before);
		refs_free(&checkout->agreed);
		index_free(&checkout->stash_log);
		scratch_remove(&checkout->scratch);
		fd_drop(&checkout->pack);
		index_free(&checkout->tips);
		index_free(&checkout->difference);
		index_free(&checkout->uncommitted);
	}
	buffer_free(&merge->checkouts);
}
