/* A worker's view of the request that libwick wrote. It lasts as long as the process. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

/* A worker has the job's descriptors from this number on. */
#define WORKER_FIRST_FD 3

struct request {
	struct buffer text;
	bool has_failed; /* with the first fault that the functions below have met */
	struct err fault;
};

void request_read(struct request *request);

/* These give NULL, an empty list, 0 and -1 for a key that is absent. */
const char *request_text(const struct request *request, const char *key);
char **request_list(const struct request *request, const char *key);
uint64_t request_number(struct request *request, const char *key, uint64_t min, uint64_t max);
int request_fd(struct request *request, const char *key);

/* Gives "" for a key that is absent, which is a fault. */
const char *request_needed(struct request *request, const char *key);
must_check int request_check(const struct request *request, struct err *e);
