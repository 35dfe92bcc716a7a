#include "base/buffer.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

void buffer_free(struct buffer *buffer)
{
	free(buffer->bytes);
	*buffer = (struct buffer){ 0 };
}

void *buffer_reserve(struct buffer *buffer, size_t len)
{
	if (!buffer->bytes || len > buffer->capacity - buffer->len) {
		buffer->capacity = max_u64(buffer->len + len, max_u64(2 * buffer->capacity, 64));
		buffer->bytes = xrealloc(buffer->bytes, buffer->capacity);
	}
	return buffer->bytes + buffer->len;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t len)
{
	if (len)
		memcpy(buffer_reserve(buffer, len), bytes, len);
	buffer->len += len;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	scoped_heap char *text = NULL;
	va_list args;

	va_start(args, format);
	const int len = vasprintf(&text, format, args); /* which counts a NUL from "%c" too */
	va_end(args);
	if (len < 0)
		abort();
	buffer_append(buffer, text, len);
}

void buffer_consume(struct buffer *buffer, size_t len)
{
	assert(len <= buffer->len);
	buffer->len -= len;
	if (buffer->len)
		memmove(buffer->bytes, buffer->bytes + len, buffer->len);
}
