/*
 * An image's file tree, in memory. Paths from an archive are resolved here and nowhere else, so
 * none can reach a file of the host. Nothing is freed before the process exits.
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

/* A range of whole blocks with data, in bytes from the file's start. Between runs are holes. */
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

	/* Of a directory */
	struct node *parent;
	struct list entries;
	void *index; /* the same entries, for tfind() */
	unsigned depth, emptied_in;

	/* For ext4.c */
	uint32_t links, number;
	uint64_t names_size;
};

struct tree_entry {
	const char *name;
	struct node *node;
	struct list in_dir;
	unsigned layer; /* the last layer that wrote to this entry or beneath it */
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
/* Adds an extended attribute whose value is @len zeros. */
struct attribute *tree_add_attribute(struct tree *tree, struct node *node, const char *name,
				     size_t len, struct err *e);

/* Follows symbolic links as after chroot(), except in the last component. */
struct node *tree_find(struct tree *tree, const char *path, struct err *e);
/* Follows a link in the last component too. Returns NULL if there is no such file. */
struct node *tree_follow(struct tree *tree, const char *path);

/* Makes missing parents. Replaces any old entry, but merges a directory with a directory. */
must_check int tree_put(struct tree *tree, const char *path, struct node *node, struct err *e);

/* Removes what earlier layers put at @path, or only what they put under it. */
must_check int tree_hide(struct tree *tree, const char *path, struct err *e);
must_check int tree_hide_content(struct tree *tree, const char *path, struct err *e);
