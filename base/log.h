/* Log lines in Firecracker's format. Logging never blocks, and each call site has a quota. */
#pragma once

#include "base/util.h"

struct log_quota {
	uint64_t period;
	uint32_t used;
};

/* Until this is called, nothing is logged. Call it before any filter or thread exists. */
void log_init(int fd, const char *instance_id);

void log_write(struct log_quota *quota, const char *format, ...) printf_like(2, 3);

#define log_line(...)                            \
	do {                                     \
		static struct log_quota quota_;  \
		log_write(&quota_, __VA_ARGS__); \
	} while (0)
