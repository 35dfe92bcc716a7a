/*
 * Every change to the store is one rename. A folder is filled under tmp/, and is moved back there
 * to be removed. Whoever uses a folder holds a lock on it, so what lies unlocked in tmp/ is
 * garbage, however its owner ended.
 */
#pragma once

#include "sandbox/store/paths.h"

#define STAGING_NAME_SIZE sizeof("0123456789abcdef")

struct staging {
	int tmp, dir;
	uint64_t number;
	char name[STAGING_NAME_SIZE];
};

#define STAGING_INIT { .tmp = -1, .dir = -1 }

void staging_name(char name[STAGING_NAME_SIZE], uint64_t number);
must_check int staging_begin(struct staging *staging, struct err *e);
/* Moves the folder to @name in @parent, in place of any that is there. */
must_check int staging_commit(struct staging *staging, int parent, const char *name, struct err *e);
void staging_end(struct staging *staging);
#define scoped_staging scoped(staging_end) struct staging

/* Opens a committed folder, whose files then stay while it is open. Sets errno on failure. */
int store_dir_hold(int parent, const char *name);
bool dir_has_name(int fd, int parent, const char *name);
/* Removes a folder's name at once, and its files when nobody holds the folder. */
must_check int store_dir_remove(int parent, const char *name, struct err *e);
