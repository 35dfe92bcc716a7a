#include "devices/platform/pit.h"

#include <string.h>

#include "base/fd.h"

#define TICKS_PER_S 1193182
#define PERIOD_MIN_NS 200000 /* as in KVM */
#define REFRESH_NS 15085

#define READ_BACK 3
#define READ_BACK_SKIPS_STATUS BIT(4)
#define READ_BACK_SKIPS_COUNT BIT(5)
#define SPEAKER_GATE BIT(0)
#define SPEAKER_WRITABLE 0x3

enum { ACCESS_LATCH, ACCESS_LOW, ACCESS_HIGH, ACCESS_WORD };
enum { MODE_ONE_SHOT, MODE_GATED_SHOT, MODE_RATE, MODE_SQUARE, MODE_STROBE, MODE_GATED_STROBE };

void pit_init(struct pit *pit)
{
	*pit = (struct pit){ .lock = PTHREAD_MUTEX_INITIALIZER, .irq_fd = -1, .timer = TIMER_INIT };
	for (size_t i = 0; i < PIT_CHANNELS; i++)
		pit->channels[i].access = ACCESS_WORD;
}

static uint64_t period_of(const struct pit_channel *c)
{
	return c->count ?: BIT(16);
}

static uint64_t ticks_of(const struct pit_channel *c)
{
	if (!c->is_counting)
		return 0;
	return (unsigned __int128)(monotonic_ns() - c->started_at) * TICKS_PER_S / NS_PER_S;
}

static bool is_periodic(const struct pit_channel *c)
{
	return c->mode == MODE_RATE || c->mode == MODE_SQUARE;
}

static uint16_t count_now(const struct pit_channel *c)
{
	if (is_periodic(c))
		return period_of(c) - ticks_of(c) * (c->mode == MODE_SQUARE ? 2 : 1) % period_of(c);
	return period_of(c) - ticks_of(c);
}

static bool output_now(const struct pit_channel *c)
{
	const uint64_t ticks = ticks_of(c), period = period_of(c);

	switch (c->mode) {
	case MODE_RATE:
		return ticks % period != period - 1;
	case MODE_SQUARE:
		return ticks % period < (period + 1) / 2;
	case MODE_STROBE:
	case MODE_GATED_STROBE:
		return ticks != period;
	default:
		return ticks >= period;
	}
}

static uint64_t interval_ns(const struct pit_channel *c)
{
	const uint64_t ns = period_of(c) * NS_PER_S / TICKS_PER_S;

	return is_periodic(c) ? max_u64(ns, PERIOD_MIN_NS) : ns;
}

/* Ticks that the host was too slow for are dropped, as they are with interrupts masked. */
static void on_timer(struct watch *watch, uint32_t events)
{
	struct pit *pit = container_of(watch, struct pit, timer.watch);
	const struct pit_channel *c = &pit->channels[0];
	const uint64_t now = monotonic_ns();

	pthread_mutex_lock(&pit->lock);
	(void)timer_expired(watch);
	if (pit->deadline && pit->deadline <= now) {
		const uint64_t next = now + interval_ns(c) - (now - pit->deadline) % interval_ns(c);

		event_signal(pit->irq_fd);
		pit->deadline = is_periodic(c) ? next : 0;
	}
	timer_fire_by(&pit->timer, pit->deadline);
	pthread_mutex_unlock(&pit->lock);
}

int pit_attach(struct pit *pit, struct loop *loop, int irq_fd, struct err *e)
{
	pit->irq_fd = irq_fd;
	return timer_open(&pit->timer, loop, on_timer) < 0 ? fail_errno(e, "create the PIT") : 0;
}

void pit_detach(struct pit *pit)
{
	timer_close(&pit->timer);
}

static void set_counting(struct pit *pit, struct pit_channel *c, bool is_counting)
{
	c->is_counting = is_counting;
	c->started_at = monotonic_ns();
	if (c != &pit->channels[0])
		return;
	pit->deadline = is_counting ? c->started_at + interval_ns(c) : 0;
	timer_fire_by(&pit->timer, pit->deadline);
}

/* What has been latched stays until it is read. */
static void latch(struct pit_channel *c, bool status, bool count)
{
	const uint16_t value = count_now(c);

	if (c->latched_len)
		return;
	if (status)
		c->latched[c->latched_len++] = output_now(c) << 7 | c->access << 4 | c->mode << 1;
	if (count && (c->access & ACCESS_LOW))
		c->latched[c->latched_len++] = (uint8_t)value;
	if (count && (c->access & ACCESS_HIGH))
		c->latched[c->latched_len++] = value >> 8;
}

static void write_control(struct pit *pit, uint8_t value)
{
	const unsigned select = value >> 6, access = value >> 4 & 3, bits = value >> 1 & 7;
	const unsigned mode = bits > MODE_GATED_STROBE ? bits - 4 : bits; /* 6 and 7 are 2 and 3 */

	for (size_t i = 0; i < PIT_CHANNELS; i++) {
		struct pit_channel *c = &pit->channels[i];

		if (select == READ_BACK && (value & BIT(i + 1))) {
			latch(c, !(value & READ_BACK_SKIPS_STATUS),
			      !(value & READ_BACK_SKIPS_COUNT));
		} else if (select == i && access == ACCESS_LATCH) {
			latch(c, false, true);
		} else if (select == i) {
			*c = (struct pit_channel){ .mode = mode, .access = access };
			set_counting(pit, c, false);
		}
	}
}

static void write_count(struct pit *pit, struct pit_channel *c, uint8_t value)
{
	if (c->access == ACCESS_WORD)
		c->count = c->writes_high ? value << 8 | (uint8_t)c->count : value;
	else
		c->count = c->access == ACCESS_HIGH ? value << 8 : value;
	c->writes_high = c->access == ACCESS_WORD && !c->writes_high;
	set_counting(pit, c, !c->writes_high);
}

void pit_write(struct pit *pit, unsigned offset, uint8_t value)
{
	pthread_mutex_lock(&pit->lock);
	if (offset < PIT_CHANNELS)
		write_count(pit, &pit->channels[offset], value);
	else
		write_control(pit, value);
	pthread_mutex_unlock(&pit->lock);
}

static uint8_t read_count(struct pit_channel *c)
{
	const uint8_t first = c->latched[0];

	if (c->latched_len) {
		memmove(c->latched, c->latched + 1, --c->latched_len);
		return first;
	}

	const bool high = c->access == ACCESS_HIGH || c->reads_high;
	c->reads_high = c->access == ACCESS_WORD && !high;
	return count_now(c) >> (high ? 8 : 0);
}

uint8_t pit_read(struct pit *pit, unsigned offset)
{
	pthread_mutex_lock(&pit->lock);
	uint8_t value = offset < PIT_CHANNELS ? read_count(&pit->channels[offset]) : 0;
	pthread_mutex_unlock(&pit->lock);
	return value;
}

uint8_t pit_read_speaker(struct pit *pit)
{
	pthread_mutex_lock(&pit->lock);
	uint8_t value = pit->speaker | (monotonic_ns() / REFRESH_NS & 1) << 4 |
			output_now(&pit->channels[2]) << 5;
	pthread_mutex_unlock(&pit->lock);
	return value;
}

/* As in KVM, a rising gate restarts the modes that it triggers, and a low one stops nothing. */
void pit_write_speaker(struct pit *pit, uint8_t value)
{
	struct pit_channel *c = &pit->channels[2];

	pthread_mutex_lock(&pit->lock);
	if ((value & ~pit->speaker & SPEAKER_GATE) && c->mode != MODE_ONE_SHOT &&
	    c->mode != MODE_STROBE)
		set_counting(pit, c, c->is_counting);
	pit->speaker = value & SPEAKER_WRITABLE;
	pthread_mutex_unlock(&pit->lock);
}

static void channel_visit(struct visitor *v, struct pit_channel *c, uint64_t now)
{
	uint64_t elapsed = now - c->started_at;

	visit_u8(v, &c->mode);
	visit_u8(v, &c->access);
	visit_u16(v, &c->count);
	visit_u64(v, &elapsed);
	visit_bool(v, &c->is_counting);
	visit_bool(v, &c->writes_high);
	visit_bool(v, &c->reads_high);
	visit_bytes(v, c->latched, sizeof(c->latched));
	visit_u8(v, &c->latched_len);
	visit_require(v,
		      c->mode <= MODE_GATED_STROBE && c->access <= ACCESS_WORD &&
			      c->latched_len <= sizeof(c->latched),
		      "a channel is in an impossible state");
	c->started_at = now - elapsed;
}

void pit_visit(struct visitor *v, struct pit *pit)
{
	const uint64_t now = monotonic_ns();
	uint32_t wait = pit->deadline ? max_u64(pit->deadline, now + 1) - now : 0;

	visit_begin(v, "PIT ");
	for (size_t i = 0; i < PIT_CHANNELS; i++)
		channel_visit(v, &pit->channels[i], now);
	visit_u8(v, &pit->speaker);
	visit_u32(v, &wait);
	visit_end(v);
	if (v->loading && !v->failed && wait) {
		pit->deadline = now + wait;
		timer_fire_by(&pit->timer, pit->deadline);
	}
}
