/*
 * An error is one sentence: "action object: cause; remedy". A function that fails fills the
 * caller's struct err and returns -1, and each caller may put its own context in front.
 */
#pragma once

#include <errno.h>

#include "base/util.h"

enum err_kind {
	ERR_OTHER,
	ERR_CORRUPT,	  /* a stored file is damaged, or not of the kind asked for */
	ERR_INCOMPATIBLE, /* it is sound, but not for this release or host */
};

struct err {
	enum err_kind kind;
	int errnum; /* 0 unless a system call was the cause */
	char text[1024];
};

void err_set(struct err *e, enum err_kind kind, int errnum, const char *format, ...)
	printf_like(4, 5);
void err_prefix(struct err *e, const char *format, ...) printf_like(2, 3);
/* Replaces the remedy, which for a system call is a general one that follows from errno. */
void err_advise(struct err *e, const char *format, ...) printf_like(2, 3);

static inline int err_failed(void)
{
	return -1;
}

#define fail(e, ...) (err_set(e, ERR_OTHER, 0, __VA_ARGS__), err_failed())
#define fail_as(e, kind, ...) (err_set(e, kind, 0, __VA_ARGS__), err_failed())
#define fail_errno(e, ...) (err_set(e, ERR_OTHER, errno, __VA_ARGS__), err_failed())
#define wrap(e, ...) (err_prefix(e, __VA_ARGS__), err_failed())
#define advise(e, ...) (err_advise(e, __VA_ARGS__), err_failed())
