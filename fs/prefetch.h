/*
 * Git and other programs look a folder's files up one by one, although one listing brings some
 * twenty with each request. So such a lookup waits while the agent lists its folder.
 */
#pragma once

#include "fs/request.h"

must_check int prefetch_open(struct err *e);
void prefetch_close(void);

/* Returns whether it has taken the lookup, to answer it later. */
bool prefetch_take(const struct request *lookup);
/* Linux would make a listing that has this name's attributes wait for the lookup. */
bool prefetch_holds(const struct node *dir, const char *name);
/* For when the agent has finished its work. */
void prefetch_wake(void);
void prefetch_reset(void);
