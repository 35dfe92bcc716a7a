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

/* A removed file takes space until it is closed, so each server that has it open pays. */
void quota_set_open_file(struct node *node, int fd);

/* Returns false for a live folder. */
bool quota_measure(const struct mount *mount, uint64_t *size_max, uint64_t *room);
