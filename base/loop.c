#include "base/loop.h"

#include "base/fd.h"

#define EVENTS_MAX 32

int loop_init(struct loop *loop, struct err *e)
{
	*loop = (struct loop){
		.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.turnstile = PTHREAD_MUTEX_INITIALIZER,
		.resumed = PTHREAD_COND_INITIALIZER,
	};
	return loop->epoll_fd < 0 ? fail_errno(e, "create an event loop") : 0;
}

void loop_destroy(struct loop *loop)
{
	fd_drop(&loop->epoll_fd);
}

void loop_lock(struct loop *loop)
{
	pthread_mutex_lock(&loop->turnstile);
	pthread_mutex_lock(&loop->lock);
	pthread_mutex_unlock(&loop->turnstile);
}

void loop_unlock(struct loop *loop)
{
	pthread_mutex_unlock(&loop->lock);
}

int loop_turn(struct loop *loop, int timeout_ms)
{
	struct epoll_event events[EVENTS_MAX];
	uint64_t removals = __atomic_load_n(&loop->removals, __ATOMIC_ACQUIRE);
	int count = epoll_pwait(loop->epoll_fd, events, EVENTS_MAX, timeout_ms, NULL);

	loop_lock(loop);
	while (loop->paused)
		pthread_cond_wait(&loop->resumed, &loop->lock);
	/* After a removal the batch may name a freed watch. What is dropped is reported again. */
	for (int i = 0; i < count && loop->removals == removals; i++) {
		struct watch *watch = events[i].data.ptr;

		watch->ready(watch, events[i].events);
	}
	loop_unlock(loop);
	return count < 0 ? 0 : count;
}

void loop_run(struct loop *loop)
{
	for (;;)
		loop_turn(loop, -1);
}

void loop_set_paused(struct loop *loop, bool paused)
{
	loop->paused = paused;
	pthread_cond_signal(&loop->resumed);
}

int watch_set(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	const int change = events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
	const int operation = watch->events ? change : EPOLL_CTL_ADD;

	if (events == watch->events)
		return 0;
	if (epoll_ctl(watch->loop->epoll_fd, operation, watch->fd, &event) < 0)
		return -1;
	if (operation == EPOLL_CTL_DEL)
		__atomic_add_fetch(&watch->loop->removals, 1, __ATOMIC_RELEASE);
	watch->events = events;
	return 0;
}

void watch_close(struct watch *watch)
{
	watch_set(watch, 0);
	fd_drop(&watch->fd);
}
