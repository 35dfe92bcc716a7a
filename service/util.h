/* What every part of the service shares: the log, clocks, ids, threads and locks. */
#pragma once

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_fields.h"
#include "sandbox/store.h"

#define SERVICE_DIR "service" /* in the store */
#define ID_SIZE 21
#define DAY_MS (24 * 3600 * 1000LL)

/* Whether the client is not to blame. The HTTP statuses of these codes are those from 500 up. */
static inline bool err_is_server_fault(const struct err *e)
{
	return BIT(e->code) & (BIT(ERR_OTHER) | BIT(ERR_CORRUPT) | BIT(ERR_INCOMPATIBLE) |
			       BIT(ERR_GUEST) | BIT(ERR_UNSUPPORTED) | BIT(ERR_UNREACHABLE) |
			       BIT(ERR_UNAVAILABLE) | BIT(ERR_TIMED_OUT) | BIT(ERR_NO_SPACE));
}

/*
 * For a failed call of sandbox/. Its code, such as ERR_NOT_FOUND, is about what the service has
 * asked for, and must not be taken for an answer to the client's request.
 */
static inline int blame_server(struct err *e)
{
	return reclassify(e, ERR_OTHER);
}

/* Writes a line of JSON to standard error. Takes @details, which may be NULL. */
void log_event(const char *level, const char *event, json_t *details);
void log_failure(const char *event, const char *sandbox, const struct err *e);

json_int_t now_ms(void);
/* These print and parse RFC 3339. */
json_t *json_time(json_int_t unix_ms);
must_check bool time_parse(const char *text, json_int_t *unix_ms);

void random_id(char id[ID_SIZE]);
bool id_is_valid(const char *id);
bool is_alnum_or(const char *text, const char *punctuation);
bool has_control_character(const char *text);
#define has_prefix(text, prefix) (strncmp(text, prefix, strlen(prefix)) == 0)
/* Adds to the number at @key, which starts from zero. Returns the sum. */
json_int_t counter_add(json_t *counters, const char *key, json_int_t change);

/* The thread is detached. */
must_check int start_thread(void *(*run)(void *), void *argument, struct err *e);
/* Like poll(). A @deadline of 0 is none. */
int poll_until(struct pollfd *fds, size_t count, uint64_t deadline);

static inline void mutex_unlock(pthread_mutex_t **lock)
{
	pthread_mutex_unlock(*lock);
}

static inline pthread_mutex_t *mutex_lock(pthread_mutex_t *lock)
{
	pthread_mutex_lock(lock);
	return lock;
}

/* Holds @lock until the end of the scope. */
#define scoped_lock(lock) \
	scoped(mutex_unlock) __attribute__((unused)) pthread_mutex_t *held_ = mutex_lock(lock)
