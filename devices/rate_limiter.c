#include "devices/rate_limiter.h"

#include "base/fd.h"

/* Larger settings are cut to these, which no guest can tell apart, so that no sum overflows. */
#define TOKENS_MAX ((int64_t)BIT(61))
#define REFILL_MS_MAX (BIT(62) / NS_PER_MS)
#define WAIT_MAX_NS (3600 * NS_PER_S)

static uint64_t scale(uint64_t value, uint64_t times, uint64_t over, uint64_t max)
{
	unsigned __int128 result = (unsigned __int128)value * times / over;

	return result < max ? (uint64_t)result : max;
}

void bucket_set(struct bucket *bucket, const struct bucket_config *config, uint64_t now)
{
	*bucket = (struct bucket){ 0 };
	if (!bucket_config_limits(config))
		return;
	bucket->size = bucket->tokens = (int64_t)min_u64(config->size, TOKENS_MAX);
	bucket->refill_ns = min_u64(config->refill_time, REFILL_MS_MAX) * NS_PER_MS;
	bucket->burst = config->one_time_burst;
	bucket->refilled_at = now;
}

static void refill(struct bucket *bucket, uint64_t now)
{
	const uint64_t missing = bucket->size - bucket->tokens, elapsed = now - bucket->refilled_at;
	const uint64_t earned = scale(elapsed, bucket->size, bucket->refill_ns, missing);

	bucket->tokens += (int64_t)earned;
	/* The time that did not come to a whole token is kept, unless the bucket is full. */
	if (earned == missing)
		bucket->refilled_at = now;
	else if (earned)
		bucket->refilled_at += 1 +
				       scale(earned, bucket->refill_ns, bucket->size, elapsed - 1);
}

uint64_t bucket_wait_ns(struct bucket *bucket, uint64_t now)
{
	if (!bucket->size)
		return 0;
	refill(bucket, now);
	if (bucket->burst || bucket->tokens > 0)
		return 0;

	uint64_t wait = scale(1 - bucket->tokens, bucket->refill_ns, bucket->size, BIT(62)) + 1;
	return wait - min_u64(now - bucket->refilled_at, wait - 1);
}

void bucket_charge(struct bucket *bucket, uint64_t tokens)
{
	const uint64_t from_burst = min_u64(tokens, bucket->burst);

	bucket->burst -= from_burst;
	if (bucket->size)
		bucket->tokens -= (int64_t)(tokens - from_burst);
}

void limiter_update(struct limiter *limiter, const struct limiter_config *config)
{
	if (config && config->bandwidth)
		bucket_set(&limiter->bytes, config->bandwidth, monotonic_ns());
	if (config && config->ops)
		bucket_set(&limiter->ops, config->ops, monotonic_ns());
	limiter->is_waiting = false;
}

void limiter_init(struct limiter *limiter, const struct limiter_config *config)
{
	*limiter = (struct limiter){ .timer = TIMER_INIT };
	limiter_update(limiter, config);
}

void limiter_destroy(struct limiter *limiter)
{
	timer_close(&limiter->timer);
}

static void on_timer(struct watch *watch, uint32_t events)
{
	struct limiter *limiter = container_of(timer_expired(watch), struct limiter, timer);

	if (limiter->released)
		metric_count(limiter->released);
	limiter->is_waiting = false;
	event_signal(limiter->wake_fd);
}

int limiter_prepare_update(struct limiter *limiter, struct err *e)
{
	if (timer_open(&limiter->timer, limiter->loop, on_timer) < 0)
		return fail_errno(e, "create a rate limiter's timer");
	return 0;
}

int limiter_attach(struct limiter *limiter, struct loop *loop, int wake_fd, struct err *e)
{
	limiter->loop = loop;
	limiter->wake_fd = wake_fd;
	return limiter->bytes.size || limiter->ops.size ? limiter_prepare_update(limiter, e) : 0;
}

bool limiter_is_open(struct limiter *limiter)
{
	if (!limiter->bytes.size && !limiter->ops.size)
		return true;
	if (limiter->is_waiting)
		return false;

	const uint64_t now = monotonic_ns();
	const uint64_t wait = min_u64(WAIT_MAX_NS, max_u64(bucket_wait_ns(&limiter->bytes, now),
							   bucket_wait_ns(&limiter->ops, now)));
	if (!wait)
		return true;
	timer_fire_by(&limiter->timer, now + wait);
	limiter->is_waiting = true;
	if (limiter->throttled)
		metric_count(limiter->throttled);
	return false;
}

void limiter_charge(struct limiter *limiter, uint64_t bytes)
{
	bucket_charge(&limiter->bytes, bytes);
	bucket_charge(&limiter->ops, 1);
}

/* The sizes come from the saved configuration. Time spent in a snapshot earns nothing. */
static void bucket_visit(struct visitor *v, struct bucket *bucket)
{
	if (!v->loading)
		bucket_wait_ns(bucket, monotonic_ns());
	visit_u64(v, (uint64_t *)&bucket->tokens);
	visit_u64(v, &bucket->burst);
	visit_require(v, bucket->tokens <= bucket->size && bucket->tokens >= -TOKENS_MAX,
		      "a rate limiter holds an impossible amount");
}

void limiter_visit(struct visitor *v, struct limiter *limiter)
{
	bucket_visit(v, &limiter->bytes);
	bucket_visit(v, &limiter->ops);
}
