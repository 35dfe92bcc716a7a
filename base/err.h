/*
 * An error is one sentence: "action object: cause; remedy". A function that fails fills the
 * caller's struct err and returns -1, and each caller may put its own context in front.
 */
#pragma once

#include <errno.h>

#include "base/util.h"

/* What went wrong, for callers to branch on. Only an edge, such as HTTP, turns it into a status. */
enum err_code {
	ERR_OTHER,
	ERR_CORRUPT,	  /* a stored file is damaged, or not of the kind asked for */
	ERR_INCOMPATIBLE, /* it is sound, but not for this release or host */
	ERR_INVALID,	  /* the request itself is wrong */
	ERR_NOT_FOUND,
	ERR_CONFLICT, /* the name is taken, or the object's state does not allow it */
	ERR_TOO_LARGE,
	ERR_TIMED_OUT,
	ERR_CANCELLED,
	ERR_UNREACHABLE, /* the sandbox does not run, or does not answer */
	ERR_GUEST,	 /* the guest refused it, and errnum is the guest's */
	ERR_UNAUTHENTICATED,
	ERR_DENIED,
	ERR_OVER_QUOTA,
	ERR_UNAVAILABLE, /* the host, a node or the bucket cannot serve now; a later try may succeed
			  */
	ERR_UNSUPPORTED,
	ERR_MOVED,	  /* another node has taken the sandbox */
	ERR_PRECONDITION, /* such as input for a process that has closed its end */
	ERR_OUT_OF_RANGE,
	ERR_NO_SPACE,
};

struct err {
	enum err_code code;
	int errnum; /* an errno; 0 unless a system call was the cause */
	char text[1024];
};

static inline bool err_is_about_stored_file(const struct err *e)
{
	return e->code == ERR_CORRUPT || e->code == ERR_INCOMPATIBLE;
}

void err_set(struct err *e, enum err_code code, int errnum, const char *format, ...)
	printf_like(4, 5);
void err_prefix(struct err *e, const char *format, ...) printf_like(2, 3);
/* Replaces the remedy, which for a system call is a general one that follows from errno. */
void err_advise(struct err *e, const char *format, ...) printf_like(2, 3);

static inline int err_failed(void)
{
	return -1;
}

/* Gives an error another code, which takes the place of its errno too. */
static inline int reclassify(struct err *e, enum err_code code)
{
	e->code = code;
	e->errnum = 0;
	return -1;
}

#define fail(e, ...) (err_set(e, ERR_OTHER, 0, __VA_ARGS__), err_failed())
#define fail_as(e, code, ...) (err_set(e, code, 0, __VA_ARGS__), err_failed())
#define fail_null(e, code, ...) (err_set(e, code, 0, __VA_ARGS__), NULL)
#define fail_errno(e, ...) (err_set(e, ERR_OTHER, errno, __VA_ARGS__), err_failed())
#define wrap(e, ...) (err_prefix(e, __VA_ARGS__), err_failed())
#define advise(e, ...) (err_advise(e, __VA_ARGS__), err_failed())
