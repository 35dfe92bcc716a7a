#include "base/timer.h"

#include <sys/timerfd.h>

#include "base/fd.h"

int timer_open(struct timer *timer, struct loop *loop, watch_fn *fired)
{
	if (timer->watch.fd >= 0)
		return 0;
	timer->watch = watch_make(loop, timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
				  fired);
	if (timer->watch.fd >= 0 && watch_set(&timer->watch, EPOLLIN) == 0)
		return 0;
	timer_close(timer);
	return -1;
}

void timer_close(struct timer *timer)
{
	watch_close(&timer->watch);
	timer->deadline = 0;
}

void timer_fire_by(struct timer *timer, uint64_t deadline)
{
	const struct itimerspec when = { .it_value = to_timespec(deadline) };

	if (!deadline || (timer->deadline && timer->deadline <= deadline))
		return;
	timer->deadline = deadline;
	(void)timerfd_settime(timer->watch.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void timer_repeat(struct timer *timer, uint32_t seconds)
{
	const struct itimerspec every = { { seconds }, { seconds } };

	if (timer->watch.fd >= 0)
		(void)timerfd_settime(timer->watch.fd, 0, &every, NULL);
}

struct timer *timer_expired(struct watch *watch)
{
	struct timer *timer = container_of(watch, struct timer, watch);

	event_clear(watch->fd);
	timer->deadline = 0;
	return timer;
}
