/*
 * The files that the guest knows, each by its name in its parent. The table is in memory that
 * outlives the process, so a server that replaces a killed one knows them too.
 */
#pragma once

#include <dirent.h>
#include <linux/fuse.h>

#include "fs/server.h"

#define NODE_PATH_MAX (4 * PATH_MAX)
#define LOCK_HOLDERS_MAX 1024
#define LOCK_RANGES_MAX 32
#define QUEUE_SIZE MiB

enum {
	NODE_NONE = 0,
	NODE_ROOT = FUSE_ROOT_ID,
	NODE_CHANGES = 2,
	NODE_REMOVED = 3, /* stands in for a file that is gone, while its removal is replayed */
	NODE_FIRST_MOUNT = 4,
	NODE_FIRST_FILE = NODE_FIRST_MOUNT + FS_MOUNTS_MAX,
};

enum node_index { BY_NAME, BY_INODE, BY_WATCH, NODE_INDEXES };

struct node {
	/* A save keeps the members up to the end of the name. docs/formats.md describes them. */
	uint32_t generation; /* the upper half of its id */
	uint32_t parent;     /* NODE_NONE once it has lost its last name */
	uint32_t target;     /* if this is only another name of that node */
	uint32_t opens;
	uint64_t lookups;
	uint64_t dev, ino;
	uint64_t stamp, ctime_ns; /* of the attributes that the guest has */
	uint8_t is_used, mount, type;
	uint8_t is_stale;   /* the content that the guest may have cached */
	uint8_t is_unnamed; /* the host has renamed it, and the guest has yet to hear */
	uint8_t is_own;	    /* the guest wrote it, so it is shown whatever its name */
	uint8_t is_vetted;  /* the guard has let this content be read */
	uint8_t may_write;  /* the guard has let it be written, for as long as it is open */
	char name[NAME_MAX + 1];

	/* Each process begins these anew. */
	struct node_extras {
		uint32_t next[NODE_INDEXES];
		uint32_t children;
		uint32_t slot;	 /* 1 + its place among the descriptors; or 0 */
		uint32_t misses; /* lookups in this folder that a listing would have spared */
		int watch;	 /* or 0 */
		bool is_listed;
		bool is_in_use;	    /* so it has a watch, or else is polled */
		uint64_t queued_to; /* where its last change ends in the queue */
		uint64_t charge;    /* to its volume, as a file without a name */
	} extras;
};

/* The byte ranges that one owner has locked in one file, or its flock(). */
struct lock_holder {
	uint32_t node; /* NODE_NONE for a free place */
	uint8_t is_flock, is_lost, range_count, zero;
	uint64_t owner, handle;
	struct lock_range {
		uint64_t start, end, type; /* the end is included */
	} ranges[LOCK_RANGES_MAX];
};

extern struct table {
	struct table_header {
		uint64_t is_whole;
		uint32_t uid, gid;		   /* of live files */
		uint32_t node_count, holder_count; /* beyond which all places are free */
		uint64_t serial;		   /* for generations and handles */
		/* Of the last request that changed something, which may come once more. */
		uint64_t unique;
		uint64_t progress; /* what its handler needs to finish it; 0 if it has not begun */
		uint64_t queue_start, queue_end; /* the changes that the agent has yet to get */
	} header;
	struct lock_holder holders[LOCK_HOLDERS_MAX];
	uint8_t queue[QUEUE_SIZE]; /* a ring */
	struct node nodes[];
} *table;

must_check int nodes_open(struct err *e);
void nodes_close(void);
/* Empties the table, but for the root and the mounts. */
void nodes_reset(void);
/* Builds the indexes of a table that another process has filled, and drops what makes no sense. */
void nodes_index(void);

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_node(node)                                          \
	for (struct node *node = &table->nodes[NODE_FIRST_MOUNT];    \
	     node < &table->nodes[table->header.node_count]; node++) \
		if (node->is_used && !node->target)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint32_t node_index(const struct node *node)
{
	return node - table->nodes;
}

static inline uint64_t node_id(const struct node *node)
{
	return (uint64_t)node->generation << 32 | node_index(node);
}

static inline bool node_is_top(const struct node *node)
{
	return node_index(node) < NODE_FIRST_FILE;
}

static inline struct mount *node_mount(const struct node *node)
{
	return &server.mounts[node->mount];
}

static inline struct node *mount_node(const struct mount *mount)
{
	return &table->nodes[NODE_FIRST_MOUNT + mount_index(mount)];
}

static inline struct node *node_parent(const struct node *node)
{
	return node->parent ? &table->nodes[node->parent] : NULL;
}

/* These return NULL if there is none. A node that is found by a name is known by it from then on.
 */
struct node *node_by_id(uint64_t id);
struct node *node_by_name(const struct node *dir, const char *name);
struct node *node_by_inode(const struct mount *mount, const struct stat *st);
/* Begin these with an @after of NULL. */
struct node *node_unnamed_by_inode(const struct stat *st, const struct node *after);
struct node *node_by_watch(int watch, const struct node *after);

/* From the mount's source, which is "." itself. Returns NULL if it has lost a name on the way. */
char *node_path(const struct node *node);
bool node_matches(const struct node *node, const struct stat *st);

/* These two return NULL or false if the table is full. */
struct node *node_add(struct node *dir, const char *name, const struct stat *st);
bool node_add_name(struct node *node, struct node *dir, const char *name);
bool nodes_are_scarce(void);
void node_set_inode(struct node *node, const struct stat *st);
void node_set_watch(struct node *node, int watch);
/* No other node may have the new name. */
void node_rename(struct node *node, struct node *dir, const char *name);
void node_swap_names(struct node *a, struct node *b);
/* Takes away the name that it is known by. This may free the node. */
void node_unname(struct node *node);
/* Frees it, and then its parents, unless the guest or a child still needs them. */
void node_release(struct node *node);
