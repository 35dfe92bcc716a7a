#include "base/util.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *must_have(void *allocated)
{
	if (!allocated) {
		(void)fputs("Error: out of memory\n", stderr);
		_exit(1);
	}
	return allocated;
}

void *xzalloc(size_t size)
{
	return must_have(calloc(1, size ? size : 1));
}

void *xrealloc(void *old, size_t size)
{
	return must_have(realloc(old, size ? size : 1));
}

char *xstrdup(const char *text)
{
	return must_have(strdup(text));
}

char *xvasprintf(const char *format, va_list args)
{
	char *text;

	return must_have(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = xvasprintf(format, args);
	va_end(args);
	return text;
}

bool parse_u64(const char *text, size_t len, uint64_t max, uint64_t *out)
{
	uint64_t value = 0;

	for (size_t i = 0; i < len; i++) {
		if (text[i] < '0' || text[i] > '9' || __builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, text[i] - '0', &value))
			return false;
	}
	if (len == 0 || value > max)
		return false;
	*out = value;
	return true;
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec now = { 0 };

	(void)clock_gettime(clock, &now);
	return from_timespec(now);
}

uint64_t monotonic_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t realtime_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

uint64_t process_cpu_ns(void)
{
	return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}
