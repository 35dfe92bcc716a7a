/*
 * The file tree of an image, in memory. Names from an archive are resolved here and nowhere else,
 * so none of them can reach a file of the host. It lasts as long as the process.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"
#include "base/list.h"

#define TREE_ENTRIES_MAX 4000000
#define TREE_DEPTH_MAX 1024
#define TREE_METADATA_MAX GiB

struct attribute {
	struct attribute *next;
	char *name;
	size_t len;
	struct named_entry *named_entries; /* of an ACL, for acl.c */
	uint8_t value[];
};

/* Whole blocks of a file, in bytes from its start. What lies between two runs is zeros. */
struct run {
	uint64_t start, end;
};

struct node {
	mode_t mode;
	uint32_t uid, gid;
	struct timespec mtime;
	struct attribute *attributes;

	char *target; /* of a symbolic link */
	dev_t device;

	/* Of a regular file */
	uint64_t size, spool_offset;
	struct buffer runs;

	/* Of a folder */
	struct node *parent;
	struct list entries;
	void *index; /* the same entries, for tfind() */
	unsigned depth, emptied_in;

	/* For whoever writes the tree out */
	uint32_t links, number;
	uint64_t names_size;
};

struct tree_entry {
	const char *name;
	struct node *node;
	struct list in_dir;
	unsigned layer; /* the last that named it, or anything under it */
};

struct tree {
	struct node *root;
	unsigned layer;
	uint64_t entry_count, metadata_size, bytes_followed;
};

void tree_init(struct tree *tree);

struct node *tree_new_node(struct tree *tree, mode_t mode, struct err *e);
/* Counts bytes of names, links and attributes against TREE_METADATA_MAX. */
must_check int tree_charge(struct tree *tree, size_t len, struct err *e);
/* Its value is @len zeros. */
struct attribute *tree_add_attribute(struct tree *tree, struct node *node, const char *name,
				     size_t len, struct err *e);

/* Links in a path's folders are followed as they would be after chroot(); its last name is not. */
struct node *tree_find(struct tree *tree, const char *path, struct err *e);
/* Follows the last name too. Returns NULL if that leads nowhere. */
struct node *tree_follow(struct tree *tree, const char *path);

/* Makes missing folders. Replaces what is there, but a folder keeps another's content. */
must_check int tree_put(struct tree *tree, const char *path, struct node *node, struct err *e);

/* Removes what earlier layers put at @path, or only what they put under it. */
must_check int tree_hide(struct tree *tree, const char *path, struct err *e);
must_check int tree_hide_content(struct tree *tree, const char *path, struct err *e);
