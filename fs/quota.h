/* Holds each volume to its size, together with the volume's other servers. A live folder has none.
 */
#pragma once

#include "fs/nodes.h"

must_check int quotas_open(struct err *e);
void quotas_close(void);

/* Keeps the other servers from changing the volume, until the request ends with quota_unlock(). */
void quota_lock(const struct mount *mount);
void quota_unlock(void);

/* A charge comes before its change and a refund after it, so a killed server counts too much. */
must_check int quota_charge(const struct mount *mount, uint64_t bytes);
void quota_refund(const struct mount *mount, uint64_t bytes);

/* Around a call that may change the size of the open file @fd. */
struct resize {
	struct node *node;
	int fd;
	uint64_t before, charged;
};

/* @end is how far the call may reach, from the file's start, or its end if it @appends. */
must_check int quota_begin_resize(struct resize *resize, uint64_t end, bool appends);
void quota_end_resize(const struct resize *resize);

/* What a file or a folder counts for, apart from its names. */
uint64_t quota_content_cost(const struct stat *st);

/*
 * Around a change to a folder's names. Its size follows them, but on ext4 only upwards. The growth
 * is known only afterwards, so the last change may pass the limit by a block or two.
 */
struct dir_change {
	const struct mount *mount; /* NULL if nothing is to be counted */
	int fd;
	uint64_t before;
};

struct dir_change quota_begin_dir_change(const struct mount *mount, int fd);
void quota_end_dir_change(const struct dir_change *change);
#define scoped_dir_change scoped(quota_end_dir_change) struct dir_change
/* For a change that has no charge of its own, but may make a folder grow. */
must_check int quota_check_limit(const struct mount *mount);

/* A removed file takes space until it is closed, so each server that has it open pays. */
void quota_set_open_file(struct node *node, int fd);

/* Returns false for a live folder. */
bool quota_measure(const struct mount *mount, uint64_t *size_max, uint64_t *room);
