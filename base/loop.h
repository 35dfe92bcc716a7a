/*
 * A level-triggered event loop. Handlers run with the loop's lock held, so that lock also guards
 * whatever they touch: another thread takes it before it changes a watch or a handler's data.
 */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include "base/err.h"

struct loop {
	int epoll_fd;
	pthread_mutex_t lock;
	pthread_mutex_t turnstile; /* keeps a busy loop from starving those who wait for the lock */
	pthread_cond_t resumed;
	bool paused;
	uint64_t removals;
};

struct watch;
typedef void watch_fn(struct watch *watch, uint32_t events);

struct watch {
	struct loop *loop;
	watch_fn *ready; /* may be called when there is nothing to do */
	int fd;
	uint32_t events; /* 0 while the loop does not know the descriptor */
};

must_check int loop_init(struct loop *loop, struct err *e);
void loop_destroy(struct loop *loop);

void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);

/* Waits up to @timeout_ms (-1: for ever) and runs the handlers. Returns how many were due. */
int loop_turn(struct loop *loop, int timeout_ms);
_Noreturn void loop_run(struct loop *loop);

/* No handler runs while the loop is paused. The caller holds the lock. */
void loop_set_paused(struct loop *loop, bool paused);

static inline struct watch watch_make(struct loop *loop, int fd, watch_fn *ready)
{
	return (struct watch){ .loop = loop, .fd = fd, .ready = ready };
}

/* Sets the events to wait for. EPOLLHUP alone waits for a hang-up; 0 waits for nothing at all. */
int watch_set(struct watch *watch, uint32_t events);
/* Stops watching and closes the descriptor. The watch may be freed at once. */
void watch_close(struct watch *watch);
