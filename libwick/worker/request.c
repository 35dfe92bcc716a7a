#include "libwick/worker/request.h"

#include <inttypes.h>
#include <string.h>

#include "base/fd.h"
#include "libwick/protocol.h"

#define REQUEST_MAX (64 * MiB)

#define refuse(request, ...)                                        \
	do {                                                        \
		if (!(request)->has_failed)                         \
			(void)fail(&(request)->fault, __VA_ARGS__); \
		(request)->has_failed = true;                       \
	} while (0)

/* A pool's workers share the file, and so its offset. */
void request_read(struct request *request)
{
	const int fd = WORKER_FIRST_FD + JOB_REQUEST;
	const off_t size = lseek(fd, 0, SEEK_END);

	if (size < 0 || (uint64_t)size > REQUEST_MAX ||
	    pread_all(fd, buffer_reserve(&request->text, size + 1), size, 0) < 0) {
		refuse(request, "the call's arguments are over %" PRIu64 " MiB; give fewer",
		       REQUEST_MAX / MiB);
		return;
	}
	request->text.len = size;
	request->text.bytes[size] = '\0';
}

/* The next value of @key at or after @offset, which it advances. */
static char *next_value(const struct request *request, const char *key, size_t *offset)
{
	const size_t key_len = strlen(key);

	while (*offset < request->text.len) {
		char *entry = (char *)request->text.bytes + *offset;

		*offset += strlen(entry) + 1;
		if (strncmp(entry, key, key_len) == 0 && entry[key_len] == '=')
			return entry + key_len + 1;
	}
	return NULL;
}

const char *request_text(const struct request *request, const char *key)
{
	return next_value(request, key, &(size_t){ 0 });
}

char **request_list(const struct request *request, const char *key)
{
	struct buffer list = { 0 };
	size_t offset = 0;
	char *value;

	do {
		value = next_value(request, key, &offset);
		buffer_append(&list, &value, sizeof(value));
	} while (value);
	return (char **)list.bytes;
}

uint64_t request_number(struct request *request, const char *key, uint64_t min, uint64_t max)
{
	const char *text = request_text(request, key);
	uint64_t number = 0;

	if (text && (!parse_u64(text, strlen(text), max, &number) || number < min))
		refuse(request, "%s is %s; give a number from %" PRIu64 " to %" PRIu64, key, text,
		       min, max);
	return number;
}

int request_fd(struct request *request, const char *key)
{
	const uint64_t index = request_number(request, key, JOB_REQUEST + 1, JOB_FDS_MAX - 1);

	return index ? WORKER_FIRST_FD + (int)index : -1;
}

const char *request_needed(struct request *request, const char *key)
{
	const char *text = request_text(request, key);

	if (!text)
		refuse(request, "%s is NULL; give one", key);
	return text ?: "";
}

int request_check(const struct request *request, struct err *e)
{
	if (request->has_failed)
		*e = request->fault;
	return request->has_failed ? -1 : 0;
}
