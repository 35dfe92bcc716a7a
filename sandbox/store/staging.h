/*
 * Every change to the store is one rename. A folder is filled under tmp/, and is moved back there
 * to be removed. Whoever uses a folder holds a lock on it, so what lies unlocked in tmp/ is
 * garbage, however its owner ended.
 */
#pragma once

#include "base/err.h"

#define DRAFT_NAME_SIZE sizeof("0123456789abcdef")

struct draft {
	int tmp, folder;
	uint64_t number;
	char name[DRAFT_NAME_SIZE];
};

#define DRAFT_INIT { .tmp = -1, .folder = -1 }

void draft_name(char name[DRAFT_NAME_SIZE], uint64_t number);
must_check int draft_begin(struct draft *draft, struct err *e);
/* Makes the draft @parent's folder @name, in place of any that is there. */
must_check int draft_commit(struct draft *draft, int parent, const char *name, struct err *e);
void draft_end(struct draft *draft);
#define scoped_draft scoped(draft_end) struct draft

/* Opens a committed folder, whose files then stay while it is open. Sets errno on failure. */
int folder_hold(int parent, const char *name);
bool folder_has_name(int fd, int parent, const char *name);
/* Takes its name away at once, and its files when nobody holds it. */
must_check int folder_retire(int parent, const char *name, struct err *e);

/* Removes the garbage. */
void drafts_sweep(void);
