#include "sandbox/workspace/git/upload.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>

#include "base/channel.h"
#include "base/dir.h"
#include "base/fd.h"
#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/git/config.h"

#define PATTERNS_MAX (16 * MiB)
#define SETTINGS_OF_USER "*.gitconfig*"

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

/* @items all have @dot_git as their nearest. For NULL, a repository around the workspace counts. */
static int weigh(struct scan *scan, struct item *dot_git, struct item **items, size_t count,
		 struct err *e)
{
	scoped_heap char *top = dot_git ? path_parent(dot_git->entry.path) : NULL;
	scoped_repository repository = { 0 };
	scoped_buffer names = { 0 };

	if (dot_git ? !open_at(scan, top, &repository) :
		      !repository_open_around(&repository, scan->root))
		return 0;
	for (size_t i = 0; i < count; i++) {
		scoped_heap char *absolute = path_join(scan->root, items[i]->entry.path);

		git_name_path(&names, ":0", below(absolute, repository.work_tree));
		git_name_path(&names, GIT_HEAD, below(absolute, repository.work_tree));
	}

	scoped_heap struct git_object *objects = git_read_objects(&repository, &names, scan->blobs,
								  e);
	/* Then nothing counts as tracked, and the repository may have any secret. */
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

int git_send_weigh_secrets(struct scan *scan, struct err *e)
{
	scoped_buffer run = { 0 };
	struct item *dot_git = NULL;

	for (size_t i = 0; i <= index_count(&scan->found); i++) {
		struct item *item = i < index_count(&scan->found) ? index_at(&scan->found, i) :
								    NULL;

		if (item && (!(item->flags & SCAN_WITHHELD) || is_dot_git(item)))
			continue;

		struct item *nearest = item ? nearest_dot_git(scan, item->entry.path) : NULL;
		if (run.len && (!item || nearest != dot_git)) {
			if (weigh(scan, dot_git, (struct item **)run.bytes,
				  run.len / sizeof(struct item *), e) < 0)
				return -1;
			run.len = 0;
		}
		dot_git = nearest;
		buffer_append(&run, &item, sizeof(struct item *));
	}
	return 0;
}

static bool may_hide_any(const struct scan *scan)
{
	for (size_t i = 0; i < index_count(&scan->found); i++) {
		const struct item *item = index_at(&scan->found, i);

		if (((item->flags & SCAN_TRACKED) && (item->flags & SCAN_WITHHELD)) ||
		    strcmp(path_last_name(item->entry.path), ".gitattributes") == 0)
			return true;
	}
	return scan->excludes && *scan->excludes;
}

/* The guest lacks the programs, such as Git LFS, so it would commit such a file unfiltered. */
static int list_filtered(const struct repository *repository, const char *index,
			 struct buffer *hashes, struct err *e)
{
	struct git_call list = GIT("ls-files", "-z", "--", ".", ":(exclude,attr:!filter)",
				   ":(exclude,attr:-filter)");

	list.index = index;
	return git_hash_paths(repository, list, hashes, e);
}

int git_send_hide_left_out(const struct scan *scan, const struct repository *repository,
			   const char *path, const char *index, struct err *e)
{
	struct git_call list = GIT("ls-files", "-z", "--stage");
	struct git_call hide = GIT("update-index", "--skip-worktree", "-z", "--stdin");
	scoped_buffer tracked = { 0 }, filtered = { 0 }, hidden = { 0 };

	if (!may_hide_any(scan))
		return 0;
	list.index = hide.index = index;
	if (git_read(repository, list, &tracked, e) < 0 ||
	    list_filtered(repository, index, &filtered, e) < 0)
		return -1;

	/* Each is "MODE OBJECT STAGE", a tab and the path. Git cannot hide one that is unmerged. */
	struct message rest = { .bytes = tracked.bytes, .len = tracked.len };
	for (const char *line; (line = message_take_text(&rest));) {
		const char *tab = strchr(line, '\t');
		scoped_heap char *in_workspace = tab ? path_join(path, tab + 1) : NULL;

		if (tab && tab[-1] == '0' &&
		    (scan_is_left_out(scan, in_workspace) ||
		     hashes_include(&filtered, archive_hash(tab + 1))))
			buffer_append(&hidden, tab + 1, strlen(tab + 1) + 1);
	}
	hide.input = &hidden;
	return !hidden.len || git_try(repository, hide, e) ? 0 : -1;
}

void git_send_list_refs(const struct refs *refs, bool has_head, struct buffer *to)
{
	for (size_t i = 0; i < index_count(&refs->all); i++) {
		const struct archive_entry *ref = &index_at(&refs->all, i)->entry;

		if (has_head || strcmp(ref->path, GIT_HEAD) != 0)
			buffer_printf(to, "%s %s\n", ref->target, ref->path);
	}
}

struct sender {
	struct scan *scan, *gits;
	const struct repository *repository;
	const char *dot_git; /* its path in the workspace */
};

static int add_bytes(const struct sender *sender, const char *name, const struct buffer *bytes,
		     unsigned flags, struct err *e)
{
	scoped_heap char *path = path_join(sender->dot_git, name);

	if (archive_excludes_within(sender->scan->excludes, path))
		return 0;

	struct item *item = scan_add_generated(sender->gits, path, bytes->bytes, bytes->len, e);
	if (!item)
		return -1;
	item->flags |= flags;
	return 0;
}

static int add_line(const struct sender *sender, const char *name, const char *prefix,
		    const char *text, struct err *e)
{
	scoped_buffer line = { 0 };

	buffer_printf(&line, "%s%s\n", prefix, text);
	return add_bytes(sender, name, &line, 0, e);
}

/* With those that it lies in. The caller drops the repeats. */
static void add_dirs(const struct sender *sender, const char *name)
{
	scoped_heap char *names = xstrdup(name);

	for (char *end = strchr(names, '\0'); end; end = strrchr(names, '/')) {
		*end = '\0';

		scoped_heap char *path = path_join(sender->dot_git, names);
		if (!archive_excludes_within(sender->scan->excludes, path))
			scan_add_dir(sender->gits, path);
	}
}

static int add_tree(const struct sender *sender, const char *dir, const char *name, struct err *e)
{
	scoped_heap char *source = path_join(dir, name), *path = path_join(sender->dot_git, name);

	return scan_add_tree(sender->gits, source, path, e);
}

static int add_listed(const struct sender *sender, const char *dir, const char *const *patterns,
		      struct err *e)
{
	scoped_listing *listing = listing_open(AT_FDCWD, dir);

	for (const char *name; (name = listing_next(listing));) {
		if (matches_any(name, patterns, 0) && fnmatch("*.lock", name, 0) != 0 &&
		    add_tree(sender, dir, name, e) < 0)
			return -1;
	}
	return 0;
}

static int add_refs(const struct sender *sender, struct err *e)
{
	scoped_buffer packed = { 0 };
	scoped_refs refs = { 0 };

	if (refs_read_hosts(&refs, sender->repository, e) < 0)
		return -1;
	git_send_list_refs(&refs, false, &packed);
	add_dirs(sender, REFS_HEADS);
	add_dirs(sender, REFS_TAGS);

	struct message rest = { .bytes = refs.symbolic.bytes, .len = refs.symbolic.len };
	for (char *target; rest.len && (target = (char *)message_take_text(&rest));) {
		const char *name = strsep(&target, " ");
		scoped_heap char *dir = path_parent(name);

		add_dirs(sender, dir);
		if (add_line(sender, name, "ref: ", target, e) < 0)
			return -1;
	}
	if (refs_get(&refs, REFS_STASH)) {
		add_dirs(sender, "logs/refs");
		if (add_tree(sender, sender->repository->common, "logs/" REFS_STASH, e) < 0)
			return -1;
	}

	const bool is_detached = refs_is_current(&refs, GIT_HEAD);
	if (add_line(sender, GIT_HEAD, is_detached ? "" : "ref: ",
		     is_detached ? refs_head(&refs) : refs.current, e) < 0)
		return -1;
	return add_bytes(sender, "packed-refs", &packed, 0, e);
}

static int add_index(const struct sender *sender, struct err *e)
{
	const struct repository *repository = sender->repository;
	scoped_heap char *own = path_join(repository->own, "index"),
			 *top = path_parent(sender->dot_git);
	scoped_buffer before = { 0 }, after = { 0 };

	if (!may_hide_any(sender->scan) || file_read_at(AT_FDCWD, own, INDEX_MAX, &before) < 0)
		return add_tree(sender, repository->own, "index", e);

	/* The repository may be one that cannot be written. */
	scoped_scratch *scratch = repository_make_scratch(repository, P_tmpdir, e);
	scoped_heap char *copy = scratch ? path_join(scratch, "index") : NULL;
	if (!scratch)
		return -1;
	if (file_replace(AT_FDCWD, copy, before.bytes, before.len, IN_CACHE) < 0 ||
	    chmod(copy, 0644) < 0)
		return fail_errno(e, "write %s", copy);
	if (git_send_hide_left_out(sender->scan, repository, top, copy, e) < 0)
		return -1;
	if (file_read_at(AT_FDCWD, copy, INDEX_MAX, &after) < 0)
		return fail_errno(e, "read %s", copy);
	return add_bytes(sender, "index", &after, 0, e);
}

static int add_settings(const struct sender *sender, struct err *e)
{
	scoped_heap char *path = path_join(sender->dot_git, "config");
	scoped_buffer text = { 0 };
	const int is_cleaned = settings_for_guest(sender->repository,
						  scan_is_included(sender->scan, path), &text, e);

	return is_cleaned < 0 ?
		       -1 :
		       add_bytes(sender, "config", &text, is_cleaned ? SCAN_CLEANED : 0, e);
}

/* Without the user's own patterns, `git add .` would take their editor's files. */
static int add_info(const struct sender *sender, struct err *e)
{
	const struct repository *repository = sender->repository;
	scoped_heap char *users = settings_find_excludes(repository);
	scoped_heap char *own = path_join(repository->common, "info/exclude");
	scoped_buffer patterns = { 0 };

	/* The later pattern wins. */
	for (const char *const *path = PATTERNS(users ?: "", own); *path; path++) {
		scoped_buffer file = { 0 };

		if (file_read_at(AT_FDCWD, *path, PATTERNS_MAX, &file) == 0 && file.len)
			buffer_printf(&patterns, "%s\n", file.bytes);
	}
	add_dirs(sender, "info");
	if (add_tree(sender, repository->common, "info/attributes", e) < 0 ||
	    add_tree(sender, repository->own, "info/sparse-checkout", e) < 0)
		return -1;
	return add_bytes(sender, "info/exclude", &patterns, 0, e);
}

/* The work trees of one repository share the objects of the first. */
static int add_objects(const struct sender *sender, json_t *first_dirs, struct err *e)
{
	const char *common = sender->repository->common;
	const char *first = json_string_value(json_object_get(first_dirs, common));
	scoped_heap char *objects = xasprintf("%s/objects/.", common),
			 *path = path_join(sender->dot_git, "objects");
	scoped_buffer way_up = { 0 };

	if (!first) {
		json_object_set_new_nocheck(first_dirs, common, json_string_nocheck(path));
		return scan_add_tree(sender->gits, objects, path, e);
	}
	for (const char *slash = path; slash; slash = strchr(slash + 1, '/'))
		buffer_printf(&way_up, "../");
	buffer_append_u8(&way_up, '\0');
	add_dirs(sender, "objects/info");
	return add_line(sender, "objects/info/alternates", (char *)way_up.bytes, first, e);
}

/* The references come first, so that all of their objects are there. */
static int add_repository(const struct sender *sender, json_t *first_dirs, struct err *e)
{
	const struct repository *repository = sender->repository;

	if (add_refs(sender, e) < 0 || add_index(sender, e) < 0 || add_settings(sender, e) < 0 ||
	    add_info(sender, e) < 0 || add_listed(sender, repository->own, OF_WORK_TREE, e) < 0 ||
	    add_listed(sender, repository->common, OF_REPOSITORY, e) < 0 ||
	    add_objects(sender, first_dirs, e) < 0) {
		(void)wrap(e, "read the repository in %s", repository->work_tree);
		return e->errnum ? -1 : advise(e, "repair it, or give --exclude");
	}
	return 0;
}

static bool is_settings_file(const struct scan *scan, const struct item *item)
{
	if (item->entry.header.type != ARCHIVE_FILE || item->flags ||
	    !matches_any(path_last_name(item->entry.path),
			 PATTERNS("config", "config.worktree", SETTINGS_OF_USER), 0))
		return false;

	scoped_heap char *dir = path_parent(item->entry.path), *head = path_join(dir, GIT_HEAD);
	return git_dir_end(dir) ||
	       fnmatch(SETTINGS_OF_USER, path_last_name(item->entry.path), 0) == 0 ||
	       index_find(&scan->found, head);
}

/* A bare repository, or what is left of one, is sent as files, but not settings with a password. */
static void check_settings(struct scan *scan, size_t at)
{
	struct item *item = index_at(&scan->found, at);
	scoped_heap char *path = xstrdup(item->entry.path), *source = path_join(scan->root, path);

	if (!is_settings_file(scan, item) || scan_is_included(scan, path))
		return;
	/* What Git cannot read, a person may. */
	if (settings_have_credentials(source, &(struct err){ 0 }) != 0)
		item->flags |= SCAN_CREDENTIAL;
}

static int add_dot_git(struct scan *scan, struct scan *gits, struct item *item, json_t *first_dirs,
		       struct err *e)
{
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
		return add_repository(&(struct sender){ .scan = scan,
							.gits = gits,
							.repository = &repository,
							.dot_git = path },
				      first_dirs, e);
	}
	if (item->entry.header.type != ARCHIVE_DIR)
		return 0;

	const size_t first = index_count(&gits->found);
	if (scan_add_tree(gits, source, path, e) < 0)
		return -1;
	for (size_t i = first; i < index_count(&gits->found); i++)
		check_settings(gits, i);
	return 0;
}

int git_send_repositories(struct scan *scan, struct scan *gits, struct err *e)
{
	json_auto_t *first_dirs = json_object();
	size_t count = 0;

	for (size_t i = 0; i < index_count(&scan->found); i++) {
		struct item *item = index_at(&scan->found, i);
		const bool is_known =
			!scan->is_first &&
			scan_is_as_base(item, baseline_find(scan->baseline, item->entry.path));

		if (is_dot_git(item) && ++count > CHECKOUTS_MAX)
			return fail(e, "there are over %d repositories; exclude some",
				    CHECKOUTS_MAX);
		if (is_dot_git(item) && add_dot_git(scan, gits, item, first_dirs, e) < 0)
			return -1;
		if (!is_known)
			check_settings(scan, i);
	}
	return 0;
}
