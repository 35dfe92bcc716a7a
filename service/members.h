/* Checks a request's JSON in place, and refuses by name what is unknown or not supported. */
#pragma once

#include "service/util.h"

enum member_kind {
	MEMBER_TEXT,   /* of at most max bytes */
	MEMBER_NUMBER, /* from 0 to max */
	MEMBER_FLAG,
	MEMBER_STRINGS, /* at most max of them */
	MEMBER_MAP,	/* of texts, of at most max bytes in all */
	MEMBER_ENV,	/* the same, with names that an environment can hold */
	MEMBER_OBJECT,
	MEMBER_LIST,	    /* of at most max items */
	MEMBER_UNSUPPORTED, /* refused unless it is empty */
};

struct member {
	const char *name;
	enum member_kind kind;
	uint64_t max;
	bool is_required;
	const char *about; /* for members_schema() */
};

#define MEMBERS(...) ((const struct member[]){ __VA_ARGS__, { 0 } })

/* Drops the members that are null. A NULL @object is an empty one. */
must_check int members_check(json_t *object, const struct member *known, struct err *e);
/* A JSON Schema, for members that are texts, numbers or flags. */
json_t *members_schema(const struct member *known);
