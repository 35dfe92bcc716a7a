#include "devices/platform/pl031.h"

#include "base/metrics.h"

enum {
	DATA = 0x00,
	MATCH = 0x04,
	LOAD = 0x08,
	CONTROL = 0x0c,
	INTERRUPT_MASK = 0x10,
	RAW_STATUS = 0x14,
	MASKED_STATUS = 0x18,
	INTERRUPT_CLEAR = 0x1c,
	IDS = 0xfe0,
};

#define STARTED 1

/* The part's number and Arm's, and then what every PrimeCell has. A register holds one byte. */
static const uint8_t ids[] = { 0x31, 0x10, 0x14, 0x00, 0x0d, 0xf0, 0x05, 0xb1 };

static uint32_t host_seconds(void)
{
	return realtime_ns() / NS_PER_S;
}

uint32_t pl031_read(const struct pl031 *rtc, unsigned offset)
{
	switch (offset) {
	case DATA:
		return host_seconds() + __atomic_load_n(&rtc->offset, __ATOMIC_RELAXED);
	case MATCH:
		return __atomic_load_n(&rtc->match, __ATOMIC_RELAXED);
	case LOAD:
		return __atomic_load_n(&rtc->loaded, __ATOMIC_RELAXED);
	case CONTROL:
		return STARTED;
	case INTERRUPT_MASK:
		return __atomic_load_n(&rtc->interrupt_mask, __ATOMIC_RELAXED);
	case RAW_STATUS:
	case MASKED_STATUS:
		return 0;
	default:
		if (offset % sizeof(uint32_t) == 0 &&
		    (offset - IDS) / sizeof(uint32_t) < sizeof(ids))
			return ids[(offset - IDS) / sizeof(uint32_t)];
		metric_count(&metrics.rtc.missed_read_count);
		metric_count(&metrics.rtc.error_count);
		return 0;
	}
}

void pl031_write(struct pl031 *rtc, unsigned offset, uint32_t value)
{
	switch (offset) {
	case MATCH:
		__atomic_store_n(&rtc->match, value, __ATOMIC_RELAXED);
		break;
	case LOAD:
		__atomic_store_n(&rtc->loaded, value, __ATOMIC_RELAXED);
		__atomic_store_n(&rtc->offset, value - host_seconds(), __ATOMIC_RELAXED);
		break;
	case INTERRUPT_MASK:
		__atomic_store_n(&rtc->interrupt_mask, value & 1, __ATOMIC_RELAXED);
		break;
	case CONTROL:
	case INTERRUPT_CLEAR:
		break;
	default:
		metric_count(&metrics.rtc.missed_write_count);
		metric_count(&metrics.rtc.error_count);
	}
}

void pl031_visit(struct visitor *v, struct pl031 *rtc)
{
	visit_begin(v, "RTC ");
	visit_u32(v, &rtc->offset);
	visit_u32(v, &rtc->loaded);
	visit_u32(v, &rtc->match);
	visit_u32(v, &rtc->interrupt_mask);
	visit_require(v, rtc->interrupt_mask <= 1, "the clock has only one interrupt");
	visit_end(v);
}
