#include "sandbox/workspace/git/upload.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/fd.h"
#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/git/config.h"

#define PATTERNS_MAX (16 * MiB)
#define USER_CONFIG "*.gitconfig*"

/* Logs and FETCH_HEAD stay behind, since they can have the URLs that the user has typed. */
#define OF_WORK_TREE                                                                        \
	PATTERNS("sharedindex.*", "ORIG_HEAD", "MERGE_*", "AUTO_MERGE", "CHERRY_PICK_HEAD", \
		 "REVERT_HEAD", "REBASE_HEAD", "BISECT_*", "rebase-merge", "rebase-apply",  \
		 "sequencer")
#define OF_REPOSITORY PATTERNS("hooks", "shallow", "lfs", "rr-cache", "description")

static bool is_dot_git(const struct item *item)
{
	return strcmp(path_last_name(item->entry.path), GIT_DIR) == 0;
}

static bool open_at(const struct scan *scan, const char *path, struct repository *repository)
{
	scoped_heap char *work_tree = path_join(scan->root, path);

	return repository_open(repository, work_tree, scan->root);
}

static const char *below(const char *path, const char *dir)
{
	return strcmp(dir, ARCHIVE_ROOT) == 0 ? path : path + strlen(dir) + 1;
}

/* The ".git" of the nearest repository in the workspace that @path lies in; or NULL. */
static struct item *nearest_dot_git(const struct scan *scan, const char *path)
{
	for (char *dir = path_parent(path);;) {
		scoped_heap char *here = dir, *dot_git = path_join(here, GIT_DIR);
		struct item *item = index_find(&scan->found, dot_git);

		if (item || strcmp(here, ARCHIVE_ROOT) == 0)
			return item;
		dir = path_parent(here);
	}
}

static bool has_secret(const struct scan *scan, const struct git_object *object)
{
	scoped_fd copy = file_in_memory("", 0);

	return object->type == ARCHIVE_FILE &&
	       (lseek(object->blob.fd, (off_t)object->blob.offset, SEEK_SET) < 0 ||
		archive_copy(object->blob.fd, copy, object->blob.size, NULL) < 0 ||
		secrets_are_in_file(scan->secrets, copy));
}

/* The items in @batch have @dot_git as their nearest. For NULL, a repository around counts. */
static int check_tracked(struct scan *scan, struct item *dot_git, const struct buffer *batch,
			 struct err *e)
{
	struct item **items = (struct item **)batch->bytes;
	const size_t count = batch->len / sizeof(struct item *);
	scoped_heap char *top = dot_git ? path_parent(dot_git->entry.path) : NULL;
	scoped_repository repository = { 0 };
	scoped_buffer names = { 0 };

	if (!count || !(dot_git ? open_at(scan, top, &repository) :
				  repository_open_around(&repository, scan->root)))
		return 0;
	for (size_t i = 0; i < count; i++) {
		scoped_heap char *absolute = path_join(scan->root, items[i]->entry.path);

		git_name_path(&names, ":0", below(absolute, repository.work_tree));
		git_name_path(&names, GIT_HEAD, below(absolute, repository.work_tree));
	}

	scoped_heap struct git_object *objects = git_read_objects(&repository, &names, scan->blobs,
								  e);
	/* If Git fails, nothing counts as tracked, and the repository may have any secret. */
	if (!objects) {
		if (dot_git && secrets_exist(scan->secrets) &&
		    !scan_is_included(scan, dot_git->entry.path))
			dot_git->flags |= SCAN_COMMITTED_SECRET;
		return e->errnum ? -1 : 0;
	}
	for (size_t i = 0; i < count; i++) {
		const struct git_object *staged = &objects[2 * i], *committed = staged + 1;

		/* A guest can have a path tracked, but not with a content that it does not know. */
		if (staged->type == ARCHIVE_FILE &&
		    staged->blob.hash == version_at(&scan->host, items[i]->entry.path).hash)
			items[i]->flags &= ~SCAN_CREDENTIAL;
		if (staged->type != ABSENT)
			items[i]->flags |= SCAN_TRACKED;
		if (dot_git && (items[i]->flags & SCAN_HAS_SECRET) &&
		    !scan_is_included(scan, dot_git->entry.path) &&
		    (has_secret(scan, staged) || has_secret(scan, committed)))
			dot_git->flags |= SCAN_COMMITTED_SECRET;
	}
	return 0;
}

/* Git is asked once for each run of withheld files that have the same repository. */
int git_check_tracked_secrets(struct scan *scan, struct err *e)
{
	scoped_buffer batch = { 0 };
	struct item *dot_git = NULL;

	for_each_item(item, &scan->found) {
		if (!(item->flags & SCAN_WITHHELD) || is_dot_git(item))
			continue;

		struct item *nearest = nearest_dot_git(scan, item->entry.path);
		if (nearest != dot_git) {
			if (check_tracked(scan, dot_git, &batch, e) < 0)
				return -1;
			batch.len = 0;
		}
		dot_git = nearest;
		buffer_append_pointer(&batch, item);
	}
	return check_tracked(scan, dot_git, &batch, e);
}

static bool may_hide_any(const struct scan *scan)
{
	for_each_item(item, &scan->found) {
		if (((item->flags & SCAN_TRACKED) && (item->flags & SCAN_WITHHELD)) ||
		    strcmp(path_last_name(item->entry.path), ".gitattributes") == 0)
			return true;
	}
	return scan->excludes && *scan->excludes;
}

/* The guest lacks filters such as Git LFS, so it would commit a filtered file as it is. */
static int hide_left_out(const struct scan *scan, const struct repository *repository,
			 const char *top, const char *index, struct err *e)
{
	struct git_call list = GIT("ls-files", "-z", "--stage");
	struct git_call list_filtered = GIT("ls-files", "-z", "--", ".", ":(exclude,attr:!filter)",
					    ":(exclude,attr:-filter)");
	struct git_call hide = GIT("update-index", "--skip-worktree", "-z", "--stdin");
	scoped_buffer tracked = { 0 }, filtered = { 0 }, hidden = { 0 };

	list.index = list_filtered.index = hide.index = index;
	if (git_read(repository, list, &tracked, e) < 0 ||
	    git_hash_paths(repository, list_filtered, &filtered, e) < 0)
		return -1;
	/* A line is "MODE OBJECT STAGE", a tab and the path. Git cannot hide an unmerged path. */
	for_each_string(line, &tracked) {
		const char *tab = strchr(line, '\t');
		scoped_heap char *path = tab ? path_join(top, tab + 1) : NULL;

		if (tab && tab[-1] == '0' &&
		    (scan_is_left_out(scan, path) ||
		     hashes_include(&filtered, archive_hash(tab + 1))))
			strings_printf(&hidden, "%s", tab + 1);
	}
	hide.input = &hidden;
	return hidden.len ? git_do(repository, hide, e) : 0;
}

int git_hide_left_out(const struct scan *scan, const struct repository *repository, const char *top,
		      const char *index, struct buffer *to, struct err *e)
{
	if (may_hide_any(scan) && hide_left_out(scan, repository, top, index, e) < 0)
		return -1;
	if (file_read_at(AT_FDCWD, index, INDEX_MAX, to) < 0)
		return fail_errno(e, "read %s", index);
	return 0;
}

/* The making of one Git folder for the guest. */
struct copy {
	struct scan *scan, *git_files;
	json_t *first_dirs; /* for each repository, the folder of objects of its first work tree */
	const struct repository *repository;
	const char *dot_git; /* its path in the workspace */
};

static int add_bytes(const struct copy *copy, const char *name, const struct buffer *bytes,
		     unsigned flags, struct err *e)
{
	scoped_heap char *path = path_join(copy->dot_git, name);

	if (archive_excludes_within(copy->scan->excludes, path))
		return 0;

	struct item *item = scan_add_generated(copy->git_files, path, bytes->bytes, bytes->len, e);
	if (!item)
		return -1;
	item->flags |= flags;
	return 0;
}

static int add_line(const struct copy *copy, const char *name, const char *prefix, const char *text,
		    struct err *e)
{
	scoped_buffer line = { 0 };

	buffer_printf(&line, "%s%s\n", prefix, text);
	return add_bytes(copy, name, &line, 0, e);
}

/* Adds the folder and its parents. The caller drops the repeats. */
static void add_dirs(const struct copy *copy, const char *name)
{
	const struct version dir = { .type = ARCHIVE_DIR, .mode = 0755 };
	scoped_heap char *names = xstrdup(name);

	for (char *end = strchr(names, '\0'); end; end = strrchr(names, '/')) {
		*end = '\0';

		scoped_heap char *path = path_join(copy->dot_git, names);
		if (!archive_excludes_within(copy->scan->excludes, path))
			index_add_version(&copy->git_files->found, path, dir)->flags =
				SCAN_GENERATED;
	}
}

static int add_tree(const struct copy *copy, const char *dir, const char *name, struct err *e)
{
	scoped_heap char *source = path_join(dir, name), *path = path_join(copy->dot_git, name);

	return scan_add_tree(copy->git_files, source, path, e);
}

static int add_listed(const struct copy *copy, const char *dir, const char *const *patterns,
		      struct err *e)
{
	scoped_listing *listing = listing_open(AT_FDCWD, dir);

	for (const char *name; (name = listing_next(listing));) {
		if (matches_any(name, patterns, 0) && fnmatch("*.lock", name, 0) != 0 &&
		    add_tree(copy, dir, name, e) < 0)
			return -1;
	}
	return 0;
}

static int add_refs(const struct copy *copy, struct err *e)
{
	scoped_buffer packed = { 0 };
	scoped_refs refs = { 0 };

	if (refs_read_host(&refs, copy->repository, e) < 0)
		return -1;
	refs_print_packed(&refs, false, &packed);
	add_dirs(copy, REFS_HEADS);
	add_dirs(copy, REFS_TAGS);
	for_each_item(ref, &refs.symbolic) {
		scoped_heap char *dir = path_parent(ref->entry.path);

		add_dirs(copy, dir);
		if (add_line(copy, ref->entry.path, "ref: ", ref->entry.target, e) < 0)
			return -1;
	}
	if (refs_get(&refs, REFS_STASH)) {
		add_dirs(copy, "logs/refs");
		if (add_tree(copy, copy->repository->common, "logs/" REFS_STASH, e) < 0)
			return -1;
	}

	const bool is_detached = refs_is_current(&refs, GIT_HEAD);
	if (add_line(copy, GIT_HEAD, is_detached ? "" : "ref: ",
		     is_detached ? refs_head(&refs) : refs.current, e) < 0)
		return -1;
	return add_bytes(copy, PACKED_REFS, &packed, 0, e);
}

static int add_index(const struct copy *copy, struct err *e)
{
	const struct repository *repository = copy->repository;
	scoped_heap char *own = path_join(repository->own, "index"),
			 *top = path_parent(copy->dot_git);
	scoped_buffer before = { 0 }, after = { 0 };

	if (!may_hide_any(copy->scan) || file_read_at(AT_FDCWD, own, INDEX_MAX, &before) < 0)
		return add_tree(copy, repository->own, "index", e);

	/* The repository may be read-only. */
	scoped_scratch *scratch = repository_make_scratch(repository, P_tmpdir, e);
	if (!scratch)
		return -1;

	scoped_heap char *path = path_join(scratch, "index");
	if (file_replace(AT_FDCWD, path, before.bytes, before.len, IN_CACHE) < 0 ||
	    chmod(path, 0644) < 0)
		return fail_errno(e, "write %s", path);
	if (git_hide_left_out(copy->scan, repository, top, path, &after, e) < 0)
		return -1;
	return add_bytes(copy, "index", &after, 0, e);
}

static int add_config(const struct copy *copy, struct err *e)
{
	scoped_heap char *path = path_join(copy->dot_git, "config");
	scoped_buffer text = { 0 };
	const int is_cleaned = git_config_for_guest(copy->repository,
						    scan_is_included(copy->scan, path), &text, e);

	if (is_cleaned < 0)
		return -1;
	return add_bytes(copy, "config", &text, is_cleaned ? SCAN_CLEANED : 0, e);
}

/* Without the user's own patterns, `git add .` would take their editor's files. */
static int add_info(const struct copy *copy, struct err *e)
{
	const struct repository *repository = copy->repository;
	scoped_heap char *users = git_config_find_excludes(repository);
	scoped_heap char *own = path_join(repository->common, "info/exclude");
	scoped_buffer patterns = { 0 };

	/* The later pattern wins. */
	for (const char *const *path = PATTERNS(users ?: "", own); *path; path++) {
		scoped_buffer file = { 0 };

		if (file_read_at(AT_FDCWD, *path, PATTERNS_MAX, &file) == 0 && file.len)
			buffer_printf(&patterns, "%s\n", file.bytes);
	}
	add_dirs(copy, "info");
	if (add_tree(copy, repository->common, "info/attributes", e) < 0 ||
	    add_tree(copy, repository->own, "info/sparse-checkout", e) < 0)
		return -1;
	return add_bytes(copy, "info/exclude", &patterns, 0, e);
}

/* The work trees of one repository share the objects of the first. */
static int add_objects(const struct copy *copy, struct err *e)
{
	const char *common = copy->repository->common;
	const char *first = json_string_value(json_object_get(copy->first_dirs, common));
	scoped_heap char *objects = xasprintf("%s/objects/.", common),
			 *path = path_join(copy->dot_git, "objects");
	scoped_buffer way_up = { 0 };

	if (!first) {
		json_object_set_new_nocheck(copy->first_dirs, common, json_string_nocheck(path));
		return scan_add_tree(copy->git_files, objects, path, e);
	}
	for (const char *slash = path; slash; slash = strchr(slash + 1, '/'))
		buffer_printf(&way_up, "../");
	buffer_append_u8(&way_up, '\0');
	add_dirs(copy, "objects/info");
	return add_line(copy, "objects/info/alternates", (char *)way_up.bytes, first, e);
}

/* The references come first, so that all of their objects are there. */
static int add_repository(const struct copy *copy, struct err *e)
{
	const struct repository *repository = copy->repository;

	if (add_refs(copy, e) < 0 || add_index(copy, e) < 0 || add_config(copy, e) < 0 ||
	    add_info(copy, e) < 0 || add_listed(copy, repository->own, OF_WORK_TREE, e) < 0 ||
	    add_listed(copy, repository->common, OF_REPOSITORY, e) < 0 ||
	    add_objects(copy, e) < 0) {
		(void)wrap(e, "read the repository in %s", repository->work_tree);
		return e->errnum ? -1 : advise(e, "repair it, or give --exclude");
	}
	return 0;
}

static bool is_config_file(const struct scan *scan, const struct item *item)
{
	if (item->entry.header.type != ARCHIVE_FILE || item->flags ||
	    !matches_any(path_last_name(item->entry.path),
			 PATTERNS("config", "config.worktree", USER_CONFIG), 0))
		return false;

	scoped_heap char *dir = path_parent(item->entry.path), *head = path_join(dir, GIT_HEAD);
	return git_dir_end(dir) || fnmatch(USER_CONFIG, path_last_name(item->entry.path), 0) == 0 ||
	       index_find(&scan->found, head);
}

/* A bare or broken repository is sent as plain files, except for a config with a password. */
static void check_config(const struct scan *scan, struct item *item)
{
	if (!is_config_file(scan, item) || scan_is_included(scan, item->entry.path))
		return;

	/* A config that Git cannot parse may still show a password to a person. */
	scoped_heap char *source = path_join(scan->root, item->entry.path);
	if (git_config_has_credentials(source, &(struct err){ 0 }) != 0)
		item->flags |= SCAN_CREDENTIAL;
}

static int add_dot_git(struct copy copy, struct item *item, struct err *e)
{
	struct scan *scan = copy.scan, *git_files = copy.git_files;
	const char *path = item->entry.path;
	const struct file *known = scan->is_first ? NULL : baseline_find(scan->baseline, path);
	scoped_heap char *top = path_parent(path), *source = xasprintf("%s/%s/.", scan->root, path);
	scoped_repository repository = { 0 };

	if ((known && (known->base.type != ABSENT || known->seen.type != ABSENT)) ||
	    (item->flags & SCAN_WITHHELD))
		return 0;
	if (open_at(scan, top, &repository)) {
		item->entry.header = (struct archive_header){ .type = ARCHIVE_DIR, .mode = 0755 };
		item->flags = SCAN_GENERATED;
		copy.repository = &repository;
		copy.dot_git = path;
		return add_repository(&copy, e);
	}
	if (item->entry.header.type != ARCHIVE_DIR)
		return 0;

	const size_t first = index_count(&git_files->found);
	if (scan_add_tree(git_files, source, path, e) < 0)
		return -1;
	for (size_t i = first; i < index_count(&git_files->found); i++)
		check_config(git_files, index_at(&git_files->found, i));
	return 0;
}

int git_upload_repositories(struct scan *scan, struct scan *git_files, struct err *e)
{
	json_auto_t *first_dirs = json_object();
	const struct copy copy = { .scan = scan, .git_files = git_files, .first_dirs = first_dirs };
	size_t count = 0;

	for_each_item(item, &scan->found) {
		const bool is_known =
			!scan->is_first &&
			scan_is_as_base(item, baseline_find(scan->baseline, item->entry.path));

		if (is_dot_git(item) && ++count > CHECKOUTS_MAX)
			return fail(e, "there are over %d repositories; exclude some",
				    CHECKOUTS_MAX);
		if (is_dot_git(item) && add_dot_git(copy, item, e) < 0)
			return -1;
		if (!is_known)
			check_config(scan, item);
	}
	return 0;
}
