#include "tests/fuzz/rig/clock.h"

#include <sys/timerfd.h>

#include "base/timer.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

#define STEP_MAX_MS (24 * 3600 * 1000)
#define TIMERS_MAX 16

static uint64_t now = CLOCK_START_NS;

/* An eventfd stands in for each timerfd. */
static struct alarm {
	int fd; /* 0 while the slot is free */
	uint64_t due, period;
} alarms[TIMERS_MAX];

static struct alarm *find(int fd)
{
	struct alarm *alarm = alarms;

	while (alarm->fd != fd)
		require(++alarm < alarms + TIMERS_MAX);
	return alarm;
}

void clock_reset(void)
{
	now = CLOCK_START_NS;
}

void clock_advance(uint64_t ms)
{
	now += min_u64(ms, STEP_MAX_MS) * NS_PER_MS;
	for (struct alarm *alarm = alarms; alarm < alarms + TIMERS_MAX; alarm++) {
		if (alarm->due && alarm->due <= now) {
			alarm->due = alarm->period ? now + alarm->period : 0;
			event_signal(alarm->fd);
		}
	}
}

bool clock_has_alarm(void)
{
	for (size_t i = 0; i < TIMERS_MAX; i++) {
		if (alarms[i].due && !alarms[i].period)
			return true;
	}
	return false;
}

WRAP(uint64_t, monotonic_ns, void)
{
	return now;
}

WRAP(int, timerfd_create, int clock, int flags)
{
	return find(0)->fd = event_create();
}

WRAP(int, timerfd_settime, int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
	const uint64_t value = from_timespec(when->it_value);

	*find(fd) = (struct alarm){ .fd = fd,
				    .due = !value || (flags & TFD_TIMER_ABSTIME) ? value :
										   now + value,
				    .period = from_timespec(when->it_interval) };
	event_clear(fd);
	clock_advance(0);
	return 0;
}

WRAP(void, timer_close, struct timer *timer)
{
	if (timer->watch.fd >= 0)
		*find(timer->watch.fd) = (struct alarm){ 0 };
	REAL(timer_close)(timer);
}
