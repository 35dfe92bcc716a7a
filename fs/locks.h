/*
 * The guest's locks are real locks on the host, so they hold against its programs and against
 * other sandboxes. Each holder has a descriptor of its own, which has its locks.
 */
#pragma once

#include "fs/nodes.h"

must_check int locks_open(struct err *e);
/* Closes the descriptors, and leaves the table as it is. */
void locks_close(void);
/* Forgets every lock and every wait. */
void locks_reset(void);

void locks_release_owner(struct node *node, uint64_t owner);
void locks_release_handle(struct node *node, uint64_t handle);
void locks_release_all(struct node *node);

/* Answers the waits that can be answered now. */
void locks_wake(void);
/* For a thread that has a signal. */
void locks_interrupt(uint32_t thread);

/* A holder's descriptor, or -1. The second takes one that an earlier server had. */
int locks_descriptor(size_t index);
void locks_adopt(size_t index, int fd);
/* Takes each other holder's locks again. They are lost if that fails, or the file has changed. */
void locks_restore(void);
/* The file can then be neither read nor written, as with NFS, until the guest unlocks it. */
bool locks_are_lost(const struct node *node);
