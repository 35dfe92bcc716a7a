/* Small macros and allocation helpers that every folder uses. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)

#define BIT(n) (UINT64_C(1) << (n))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define DIV_ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit))
#define ALIGN_UP(n, unit) (DIV_ROUND_UP(n, unit) * (unit))
#define ALIGN_DOWN(n, unit) ((n) / (unit) * (unit))
#define container_of(ptr, type, member) ((type *)((char *)(ptr) - offsetof(type, member)))

#define must_check __attribute__((warn_unused_result))
#define printf_like(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define scoped(release) __attribute__((cleanup(release)))

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "virtio, stored formats and the agent's protocol are read without swapping");

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* Whether @len bytes at @offset lie within @size bytes. No sum here can overflow. */
static inline bool range_fits(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

static inline void heap_drop(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}
#define scoped_heap scoped(heap_drop)

/*
 * These end the process when memory runs out, so callers must bound the size. The service, which
 * takes large bodies, charges them to a budget first.
 */
void *xzalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *xrealloc(void *old, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((malloc, returns_nonnull));
char *xvasprintf(const char *format, va_list args) printf_like(1, 0);
char *xasprintf(const char *format, ...) printf_like(1, 2) __attribute__((returns_nonnull));

/* Parses a decimal number with no sign, space or suffix. */
must_check bool parse_u64(const char *text, size_t len, uint64_t max, uint64_t *out);

/* Returns NULL if the variable is empty or not set. */
static inline const char *getenv_or_null(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline struct timespec to_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

static inline uint64_t from_timespec(struct timespec time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

uint64_t monotonic_ns(void);
uint64_t realtime_ns(void);
uint64_t process_cpu_ns(void);
