#include "base/log.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"

#define QUOTA_LINES 10
#define QUOTA_PERIOD_NS (5 * NS_PER_S)
#define LINE_MAX_BYTES 1536

static int log_fd = -1;
static const char *log_instance_id;

void log_init(int fd, const char *instance_id)
{
	tzset(); /* reads the zone file while that is still allowed */
	log_fd = fd;
	log_instance_id = instance_id;
}

static bool within_quota(struct log_quota *quota)
{
	uint64_t period = monotonic_ns() / QUOTA_PERIOD_NS;

	if (__atomic_exchange_n(&quota->period, period, __ATOMIC_RELAXED) != period)
		__atomic_store_n(&quota->used, 0, __ATOMIC_RELAXED);
	return __atomic_add_fetch(&quota->used, 1, __ATOMIC_RELAXED) <= QUOTA_LINES;
}

static size_t format_prefix(char *line, size_t size)
{
	const uint64_t now = realtime_ns();
	struct tm t = { 0 };

	(void)localtime_r(&(time_t){ (time_t)(now / NS_PER_S) }, &t);
	return snprintf(line, size, "%04d-%02d-%02dT%02d:%02d:%02d.%09ld [%.64s:%.16s] ",
			t.tm_year + 1900, t.tm_mon + 1, t.tm_mday, t.tm_hour, t.tm_min, t.tm_sec,
			(long)(now % NS_PER_S), log_instance_id, thread_name());
}

void log_write(struct log_quota *quota, const char *format, ...)
{
	if (log_fd < 0 || !within_quota(quota))
		return;

	char line[LINE_MAX_BYTES];
	size_t len = format_prefix(line, sizeof(line));
	va_list args;

	va_start(args, format);
	len += vsnprintf(line + len, sizeof(line) - len, format, args);
	va_end(args);
	len = min_u64(len, sizeof(line) - 1);
	text_sanitize(line, len);
	line[len++] = '\n';

	ssize_t dropped_if_full = write(log_fd, line, len);
	(void)dropped_if_full;
}
