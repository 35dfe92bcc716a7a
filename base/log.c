#include "base/log.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/metrics.h"
#include "base/text.h"
#include "base/thread.h"

#define QUOTA_LINES 10
#define QUOTA_PERIOD_NS (5 * NS_PER_S)
#define LINE_MAX_BYTES 1536

static const char *const level_names[] = { "OFF", "ERROR", "WARN", "INFO", "DEBUG", "TRACE" };

static struct log_settings settings;
static const char *log_instance_id;

void log_init(int fd, const char *instance_id)
{
	tzset(); /* reads the zone file while that is still allowed */
	settings = (struct log_settings){ .fd = fd, .level = LOG_INFO };
	log_instance_id = instance_id;
}

struct log_settings *log_settings(void)
{
	return &settings;
}

bool log_parse_level(const char *name, enum log_level *level)
{
	for (size_t i = 0; i < ARRAY_SIZE(level_names); i++) {
		if (strcasecmp(name, level_names[i]) == 0 ||
		    (i == LOG_WARN && strcasecmp(name, "warning") == 0)) {
			*level = i;
			return true;
		}
	}
	return false;
}

static bool within_quota(struct log_site *site)
{
	uint64_t period = monotonic_ns() / QUOTA_PERIOD_NS;

	if (__atomic_exchange_n(&site->period, period, __ATOMIC_RELAXED) != period)
		__atomic_store_n(&site->used, 0, __ATOMIC_RELAXED);
	return __atomic_add_fetch(&site->used, 1, __ATOMIC_RELAXED) <= QUOTA_LINES;
}

static size_t format_prefix(char *line, size_t size, const struct log_site *site,
			    enum log_level level)
{
	const uint64_t now = realtime_ns();
	struct tm t = { 0 };

	(void)localtime_r(&(time_t){ (time_t)(now / NS_PER_S) }, &t);

	size_t len = snprintf(line, size, "%04d-%02d-%02dT%02d:%02d:%02d.%09ld [%.64s:%.16s",
			      t.tm_year + 1900, t.tm_mon + 1, t.tm_mday, t.tm_hour, t.tm_min,
			      t.tm_sec, (long)(now % NS_PER_S), log_instance_id, thread_name());
	if (settings.show_level)
		len += snprintf(line + len, size - len, ":%s", level_names[level]);
	if (settings.show_origin)
		len += snprintf(line + len, size - len, ":%.64s:%d", site->file, site->line);
	return len + snprintf(line + len, size - len, "] ");
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	if (level > settings.level ||
	    strncmp(site->file, settings.module, strlen(settings.module)) != 0)
		return;
	/* Debugging lines are asked for, and no guest causes them, so they have no quota. */
	if (level < LOG_DEBUG && !within_quota(site)) {
		metric_count(&metrics.logger.rate_limited_log_count);
		return;
	}

	char line[LINE_MAX_BYTES];
	size_t len = format_prefix(line, sizeof(line), site, level);
	va_list args;

	va_start(args, format);
	len += vsnprintf(line + len, sizeof(line) - len, format, args);
	va_end(args);
	len = min_u64(len, sizeof(line) - 1);
	text_sanitize(line, len);
	line[len++] = '\n';
	if (write(settings.fd, line, len) < 0)
		metric_count(&metrics.logger.missed_log_count);
}
