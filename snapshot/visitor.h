/*
 * One function both saves and loads a piece of state by visiting its fields in order, so the two
 * directions cannot drift apart. The first error sticks, and later visits do nothing.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

struct visitor {
	bool loading;
	bool failed;
	uint32_t version; /* of the file's format */
	struct buffer *body;
	size_t at;	      /* loading: the next byte */
	size_t section_bound; /* loading: where the section ends; saving: where it began */
	const char *tag;
	struct err *e;
};

/* Sections don't nest. A tag has four characters. */
void visit_begin(struct visitor *v, const char *tag);
void visit_end(struct visitor *v);

/* Whether to visit a part that ends its section, and that is saved only if it @is_needed. */
bool visit_optional(struct visitor *v, bool is_needed);

void visit_u8(struct visitor *v, uint8_t *value);
void visit_u16(struct visitor *v, uint16_t *value);
void visit_u32(struct visitor *v, uint32_t *value);
void visit_u64(struct visitor *v, uint64_t *value);
void visit_bool(struct visitor *v, bool *value);

/* Exactly @len bytes: an array, or a struct whose layout is the kernel's ABI. */
void visit_bytes(struct visitor *v, void *bytes, size_t len);
/* Any number of bytes. Loading points @bytes into the file's body. */
void visit_blob(struct visitor *v, const void **bytes, uint32_t *len);

/* Refuses the file as damaged unless @holds. Returns whether all is well so far. */
#define visit_require(v, holds, ...) ((holds) ? !(v)->failed : visit_refuse(v, __VA_ARGS__))
bool visit_refuse(struct visitor *v, const char *format, ...) printf_like(2, 3);
/* Adopts the error of a call that was given v->e and returned @result. */
bool visit_check(struct visitor *v, int result);

/* Returns 0 if every visit succeeded and, when loading, nothing is left over. */
must_check int visit_finish(struct visitor *v);
