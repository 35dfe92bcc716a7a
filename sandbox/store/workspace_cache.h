/*
 * A head start is a sandbox that was saved with a large workspace in it, before its first command.
 * The next sandbox for that folder starts from it. It is only a cache.
 *
 * A deleted file can be erased from a disk, and not from a guest's memory. So a head start is only
 * a disk, and is booted, unless a template's commands have left something in the memory.
 */
#pragma once

#include "sandbox/store/record.h"
#include "sandbox/store/staging.h"

struct head_start {
	char name[DRAFT_NAME_SIZE];
	int folder; /* held, while there is one that can be used */
	/* sandbox_create() sets these two. */
	uint64_t basis; /* identifies all else that it is made of */
	bool has_memory;
	/* sandbox_create() calls this after its waits, in which another run may have saved one. */
	void (*find)(struct head_start *start, struct vm_size size);
};

#define HEAD_START_INIT { .folder = -1 }

/* @subject says what it is for. */
void head_start_name(struct head_start *start, const struct buffer *subject);
void head_start_hold(struct head_start *start);
/* Fails if it has another basis. */
must_check int head_start_load(const struct head_start *start, struct record *saved);
bool head_start_is_stored(const struct head_start *start);
/* Also takes it out of the store. */
void head_start_discard(struct head_start *start);

/* Whether the store's file system lets a guest's discards take effect. */
bool head_start_can_be_erased(void);
/* The draft has a saved sandbox. It replaces the last, and perhaps the longest unused. */
must_check int head_start_commit(const struct head_start *start, struct draft *draft,
				 struct err *e);
