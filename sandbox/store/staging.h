/*
 * Every change to the store is one rename. A folder is filled under tmp/, and is moved back there
 * to be removed. Whoever uses a folder holds a lock on it, so what lies unlocked in tmp/ is
 * garbage, however its owner ended.
 */
#pragma once

#include "sandbox/store/files.h"

void staging_name(char name[STAGING_NAME_SIZE], uint64_t number);
/* Moves the folder to @name in @parent, in place of any that is there. */
must_check int staging_commit(struct staging *staging, int parent, const char *name, struct err *e);

/* Opens a committed folder, whose files then stay while it is open. Sets errno on failure. */
int store_dir_hold(int parent, const char *name);
bool dir_has_name(int fd, int parent, const char *name);
/* Removes a folder's name at once, and its files when nobody holds the folder. */
must_check int store_dir_remove(int parent, const char *name, struct err *e);
