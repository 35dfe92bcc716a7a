/* What every part of the service shares: its settings, its errors and its log. */
#pragma once

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fields.h"
#include "base/json.h"
#include "sandbox/sandbox.h"

#define SERVICE_DIR "service" /* in the store */
#define DEFAULT_TENANT "default"
#define ID_SIZE 21
#define ID_LETTERS "abcdefghijklmnopqrstuvwxyz234567"
#define NODE_TAG_LEN 6

/* The lists end with NULL. */
struct service_settings {
	const char *listen, *domain, *certificate, *private_key;
	char *const *allowed_hosts;
	char *const *pools;	/* TEMPLATE=COUNT */
	char *const *templates; /* of the store, which every tenant may use */
	char *const *images;	/* patterns of those that builds may start from */
	struct vm_size size;	/* of the built-in templates */
	struct sandbox_limits limits;
	struct network_spec network;
	uint32_t idle_s, drain_s, memory_mib;

	const char *node;	    /* its name in a fleet; or NULL */
	const char *address;	    /* where it listens, with the port that it has got */
	char tag[NODE_TAG_LEN + 1]; /* of a node's store; its sandboxes' ids begin with that */
};

extern struct service_settings settings;
/* What settings.network allows, in the form of a sandbox's "network". */
extern json_t *network_policy;
extern _Atomic bool is_draining;

/* Whether a failure is not the client's to mend. Their HTTP statuses are those from 500 up. */
static inline bool err_is_server_fault(const struct err *e)
{
	return BIT(e->code) & (BIT(ERR_OTHER) | BIT(ERR_CORRUPT) | BIT(ERR_INCOMPATIBLE) |
			       BIT(ERR_GUEST) | BIT(ERR_UNSUPPORTED) | BIT(ERR_UNREACHABLE) |
			       BIT(ERR_UNAVAILABLE) | BIT(ERR_TIMED_OUT) | BIT(ERR_NO_SPACE));
}

/* A line of JSON on standard error. Takes @details, which may be NULL. */
void log_event(const char *level, const char *event, json_t *details);
void log_failure(const char *event, const char *sandbox, const struct err *e);

json_int_t now_ms(void);
json_t *json_time(json_int_t unix_ms);
/* From a time such as json_time() gives. */
must_check bool time_parse(const char *text, json_int_t *unix_ms);
void random_id(char id[ID_SIZE]);
bool id_is_valid(const char *id);

must_check int start_thread(void *(*run)(void *), void *argument, struct err *e);
/* Returns false at @deadline, which is on the monotonic clock. */
bool cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);
/* Like poll(). A @deadline of 0 is none. */
int poll_until(struct pollfd *fds, size_t count, uint64_t deadline);

static inline void unlock_at_end(pthread_mutex_t **lock)
{
	pthread_mutex_unlock(*lock);
}

static inline pthread_mutex_t *locked(pthread_mutex_t *lock)
{
	pthread_mutex_lock(lock);
	return lock;
}

/* Holds @lock until the end of the scope. */
#define scoped_lock(lock) \
	scoped(unlock_at_end) __attribute__((unused)) pthread_mutex_t *held_ = locked(lock)
