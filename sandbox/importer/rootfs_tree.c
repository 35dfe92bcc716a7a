#include "sandbox/importer/rootfs_tree.h"

#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <string.h>

#define LINKS_FOLLOWED_MAX 40
#define BYTES_FOLLOWED_MAX (64 * MiB) /* or a few long links could make every entry slow */

struct walk {
	struct tree *tree;
	struct node *dir; /* NULL once a directory is missing, unless the walk creates it */
	bool creates;
	unsigned links_followed;
};

static struct node *make_node(mode_t mode)
{
	struct node *node = xzalloc(sizeof(*node));

	node->mode = mode;
	list_init(&node->entries);
	return node;
}

void tree_init(struct tree *tree)
{
	*tree = (struct tree){ .root = make_node(S_IFDIR | 0755), .layer = 1 };
	tree->root->parent = tree->root;
}

int tree_charge(struct tree *tree, size_t len, struct err *e)
{
	tree->metadata_size += len;
	if (tree->metadata_size > TREE_METADATA_MAX)
		return fail(e, "names, links and attributes pass the limit of %" PRIu64 " GiB",
			    TREE_METADATA_MAX / GiB);
	return 0;
}

static int count_entry(struct tree *tree, struct err *e)
{
	if (++tree->entry_count > TREE_ENTRIES_MAX)
		return fail(e, "the image passes the limit of %d entries", TREE_ENTRIES_MAX);
	return 0;
}

struct node *tree_new_node(struct tree *tree, mode_t mode, struct err *e)
{
	if (tree_charge(tree, sizeof(struct node), e) < 0)
		return NULL;
	return make_node(mode);
}

struct attribute *tree_add_attribute(struct tree *tree, struct node *node, const char *name,
				     size_t len, struct err *e)
{
	if (tree_charge(tree, sizeof(struct attribute) + strlen(name) + len, e) < 0)
		return NULL;

	struct attribute *attribute = xzalloc(sizeof(*attribute) + len);
	*attribute =
		(struct attribute){ .next = node->attributes, .name = xstrdup(name), .len = len };
	node->attributes = attribute;
	return attribute;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct tree_entry *)a)->name, ((const struct tree_entry *)b)->name);
}

static struct tree_entry *look_up(struct node *dir, const char *name)
{
	if (!dir)
		return NULL;

	struct tree_entry **found = tfind(&(struct tree_entry){ .name = name }, &dir->index,
					  compare_names);
	return found ? *found : NULL;
}

static void remove_entry(struct node *dir, struct tree_entry *entry)
{
	tdelete(entry, &dir->index, compare_names);
	list_remove(&entry->in_dir);
}

static int add_entry(struct tree *tree, struct node *dir, const char *name, struct node *node,
		     struct err *e)
{
	if (strlen(name) > NAME_MAX)
		return fail(e, "a name is longer than %d bytes", NAME_MAX);
	if (dir->depth == TREE_DEPTH_MAX)
		return fail(e, "folders nest more than %d deep", TREE_DEPTH_MAX);
	if (count_entry(tree, e) < 0 || tree_charge(tree, strlen(name), e) < 0)
		return -1;

	struct tree_entry *entry = xzalloc(sizeof(*entry));
	*entry = (struct tree_entry){ .name = xstrdup(name), .node = node, .layer = tree->layer };
	list_append(&dir->entries, &entry->in_dir);
	node->parent = dir;
	node->depth = dir->depth + 1;
	return tsearch(entry, &dir->index, compare_names) ? 0 : fail_errno(e, "index a folder");
}

static int walk_path(struct walk *walk, const char *path, struct err *e);

static int step(struct walk *walk, const char *name, struct err *e)
{
	struct tree_entry *entry = look_up(walk->dir, name);

	if (!entry && walk->creates) {
		struct node *dir = tree_new_node(walk->tree, S_IFDIR | 0755, e);

		if (!dir || add_entry(walk->tree, walk->dir, name, dir, e) < 0)
			return -1;
		walk->dir = dir;
	} else if (entry && S_ISDIR(entry->node->mode)) {
		if (walk->creates)
			entry->layer = walk->tree->layer;
		walk->dir = entry->node;
	} else if (entry && S_ISLNK(entry->node->mode)) {
		if (++walk->links_followed > LINKS_FOLLOWED_MAX)
			return fail(e, "its path has a loop of symbolic links");
		walk->tree->bytes_followed += strlen(entry->node->target);
		if (walk->tree->bytes_followed > BYTES_FOLLOWED_MAX)
			return fail(e,
				    "the links in the image's paths pass the limit of %" PRIu64
				    " MiB",
				    BYTES_FOLLOWED_MAX / MiB);
		return walk_path(walk, entry->node->target, e);
	} else if (walk->creates) {
		return fail(e, "'%s' in its path is not a folder", name);
	} else {
		walk->dir = NULL;
	}
	return 0;
}

static int walk_path(struct walk *walk, const char *path, struct err *e)
{
	scoped_heap char *copy = xstrdup(path);
	char *rest = copy;

	if (*path == '/')
		walk->dir = walk->tree->root;
	for (const char *name; walk->dir && (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			walk->dir = walk->dir->parent;
		else if (*name && strcmp(name, ".") != 0 && step(walk, name, e) < 0)
			return -1;
	}
	return 0;
}

/* Where a path leads: a name in a directory. The root has an empty name. */
struct location {
	struct node *dir;
	char name[PATH_MAX];
};

static int locate(struct tree *tree, const char *path, bool creates, struct location *location,
		  struct err *e)
{
	struct walk walk = { .tree = tree, .dir = tree->root, .creates = creates };
	scoped_heap char *copy = xstrdup(path);
	char *rest = copy;

	if (strlen(path) >= PATH_MAX)
		return fail(e, "its path is longer than %d bytes", PATH_MAX - 1);
	location->name[0] = '\0';
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			return fail(e, "its path has '..' in it");
		if (!*name || strcmp(name, ".") == 0)
			continue;
		if (location->name[0] && walk.dir && step(&walk, location->name, e) < 0)
			return -1;
		memcpy(location->name, name, strlen(name) + 1);
	}
	location->dir = walk.dir;
	return 0;
}

struct node *tree_find(struct tree *tree, const char *path, struct err *e)
{
	struct location location;

	if (locate(tree, path, false, &location, e) < 0)
		return NULL;

	const struct tree_entry *entry = look_up(location.dir, location.name);
	return entry ? entry->node : fail_null(e, ERR_OTHER, "it is not in the image");
}

struct node *tree_follow(struct tree *tree, const char *path)
{
	struct walk walk = { .tree = tree, .dir = tree->root };
	struct err ignored;

	while (walk.links_followed++ < LINKS_FOLLOWED_MAX) {
		const char *name = basename(path);
		scoped_heap char *dirs = xasprintf("%.*s", (int)(name - path), path);
		const struct tree_entry *entry = NULL;

		if (walk_path(&walk, dirs, &ignored) == 0)
			entry = look_up(walk.dir, name);
		if (!entry || !S_ISLNK(entry->node->mode))
			return entry ? entry->node : NULL;
		path = entry->node->target;
	}
	return NULL;
}

static void copy_metadata(struct node *dir, const struct node *from)
{
	dir->mode = from->mode;
	dir->uid = from->uid;
	dir->gid = from->gid;
	dir->mtime = from->mtime;
	dir->attributes = from->attributes;
}

int tree_put(struct tree *tree, const char *path, struct node *node, struct err *e)
{
	struct location location;

	if (locate(tree, path, true, &location, e) < 0)
		return -1;
	if (!location.name[0]) {
		if (!S_ISDIR(node->mode))
			return fail(e, "the root must be a folder");
		copy_metadata(tree->root, node);
		return count_entry(tree, e);
	}

	struct tree_entry *old = look_up(location.dir, location.name);
	if (old && S_ISDIR(old->node->mode) && S_ISDIR(node->mode)) {
		copy_metadata(old->node, node);
		old->layer = tree->layer;
		return count_entry(tree, e);
	}
	if (old)
		remove_entry(location.dir, old);
	return add_entry(tree, location.dir, location.name, node, e);
}

static void hide_content(const struct tree *tree, struct node *dir);

/* A whiteout may come after entries of its own layer, and does not apply to them. */
static void hide_entry(const struct tree *tree, struct node *dir, struct tree_entry *entry)
{
	if (entry->layer < tree->layer)
		remove_entry(dir, entry);
	else if (S_ISDIR(entry->node->mode))
		hide_content(tree, entry->node);
}

static void hide_content(const struct tree *tree, struct node *dir)
{
	if (dir->emptied_in == tree->layer)
		return;
	dir->emptied_in = tree->layer;
	list_for_each(struct tree_entry, entry, &dir->entries, in_dir)
		hide_entry(tree, dir, entry);
}

int tree_hide(struct tree *tree, const char *path, struct err *e)
{
	struct location location;

	if (count_entry(tree, e) < 0 || locate(tree, path, false, &location, e) < 0)
		return -1;

	struct tree_entry *entry = look_up(location.dir, location.name);
	if (entry)
		hide_entry(tree, location.dir, entry);
	return 0;
}

int tree_hide_content(struct tree *tree, const char *path, struct err *e)
{
	scoped_heap char *inside = xasprintf("%s/-", path);
	struct location location;

	if (count_entry(tree, e) < 0 || locate(tree, inside, true, &location, e) < 0)
		return -1;
	hide_content(tree, location.dir);
	return 0;
}
