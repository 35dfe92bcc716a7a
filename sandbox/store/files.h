/* Finds, creates and reads the store's files. sandbox/store.h declares the public part. */
#pragma once

#include <sys/types.h>

#include "sandbox/store.h"

/* Lists a folder under WICK_HOME. NULL, with errno set, is an empty listing. */
DIR *store_list(const char *name);
/* Opens tmp/, whose garbage is not collected until this is closed or unlocked. */
int store_enter_tmp(struct err *e);
/* Gives @add the length of each lock that others hold on @fd, from @from up to @to. */
void each_lock(int fd, off_t from, off_t to, void (*add)(void *sum, uint64_t len), void *sum);

/* Callers that tell a missing sandbox, image or template by its errno get ENOENT. */
#define fail_not_found(e, ...) \
	(err_set(e, ERR_NOT_FOUND, 0, __VA_ARGS__), (e)->errnum = ENOENT, err_failed())
