/* A byte buffer that grows. Its user bounds what goes in. A zeroed buffer is empty. */
#pragma once

#include "base/util.h"

struct buffer {
	uint8_t *bytes;
	size_t len;
	size_t capacity;
};

void buffer_free(struct buffer *buffer);
#define scoped_buffer scoped(buffer_free) struct buffer

/* Returns room for @len more bytes. The caller adds what it used to buffer->len. */
void *buffer_reserve(struct buffer *buffer, size_t len);
void buffer_append(struct buffer *buffer, const void *bytes, size_t len);
void buffer_printf(struct buffer *buffer, const char *format, ...) printf_like(2, 3);
/* Removes the first @len bytes. */
void buffer_consume(struct buffer *buffer, size_t len);

static inline void buffer_append_u8(struct buffer *buffer, uint8_t byte)
{
	buffer_append(buffer, &byte, 1);
}

/* For a buffer that is an array of pointers, such as an argv. */
static inline void buffer_append_pointer(struct buffer *buffer, const void *pointer)
{
	buffer_append(buffer, &pointer, sizeof(pointer));
}
