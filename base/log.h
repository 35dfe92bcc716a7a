/* Log lines in Firecracker's format. Logging never blocks, and each call site has a quota. */
#pragma once

#include "base/util.h"

#define LOG_MODULE_MAX 127

enum log_level { LOG_OFF, LOG_ERROR, LOG_WARN, LOG_INFO, LOG_DEBUG, LOG_TRACE };

struct log_settings {
	int fd;
	enum log_level level;
	bool show_level, show_origin;
	char module[LOG_MODULE_MAX + 1]; /* only source files whose path begins with this may log */
};

struct log_site {
	const char *file;
	int line;
	uint32_t used;
	uint64_t period;
};

/* Until this is called, nothing is logged. Call it before any filter or thread exists. */
void log_init(int fd, const char *instance_id);

/* Change these only while no other thread can log: before the guest has started. */
struct log_settings *log_settings(void);

/* Accepts any case, and "Warning". */
must_check bool log_parse_level(const char *name, enum log_level *level);

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
	printf_like(3, 4);

#define log_at(level, ...)                                                             \
	do {                                                                           \
		static struct log_site site_ = { .file = __FILE__, .line = __LINE__ }; \
		log_write(&site_, level, __VA_ARGS__);                                 \
	} while (0)

#define log_error(...) log_at(LOG_ERROR, __VA_ARGS__)
#define log_warn(...) log_at(LOG_WARN, __VA_ARGS__)
#define log_info(...) log_at(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_DEBUG, __VA_ARGS__)
