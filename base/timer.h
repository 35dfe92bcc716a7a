/* A watch on a timerfd. Its handler begins with timer_expired(). */
#pragma once

#include "base/loop.h"

struct timer {
	struct watch watch;
	uint64_t deadline; /* of timer_fire_by(), or 0 */
};

#define TIMER_INIT ((struct timer){ .watch.fd = -1 })

/* Does nothing to a timer that is open. Sets errno on failure. */
must_check int timer_open(struct timer *timer, struct loop *loop, watch_fn *fired);
void timer_close(struct timer *timer);

/* Fires at @deadline on the monotonic clock, unless that is 0 or it is due earlier anyway. */
void timer_fire_by(struct timer *timer, uint64_t deadline);
/* Zero stops it. */
void timer_repeat(struct timer *timer, uint32_t seconds);

/* Returns the timer that @watch belongs to. */
struct timer *timer_expired(struct watch *watch);
