/*
 * Token buckets for bytes and for operations. A request may start while both hold something, and is
 * charged afterwards, into debt if need be. So its size need not be known beforehand, and one that
 * is larger than the bucket still passes.
 */
#pragma once

#include "base/metrics.h"
#include "base/timer.h"
#include "devices/config.h"
#include "snapshot/visitor.h"

struct bucket {
	int64_t size; /* 0: unlimited */
	uint64_t refill_ns;
	int64_t tokens;
	uint64_t burst; /* spent first, and never refilled */
	uint64_t refilled_at;
};

/* Starts full. A NULL or zero @config sets no limit. */
void bucket_set(struct bucket *bucket, const struct bucket_config *config, uint64_t now);
/* How long until it holds a token again; 0 if it does now. */
uint64_t bucket_wait_ns(struct bucket *bucket, uint64_t now);
void bucket_charge(struct bucket *bucket, uint64_t tokens);

struct limiter {
	struct bucket bytes, ops;
	struct timer timer; /* opened only once there is a limit */
	struct loop *loop;
	int wake_fd;
	bool is_waiting;
	struct metric *throttled, *released; /* optional */
};

void limiter_init(struct limiter *limiter, const struct limiter_config *config);
void limiter_destroy(struct limiter *limiter);

/* @wake_fd, an eventfd, is signalled when a closed limiter opens. */
must_check int limiter_attach(struct limiter *limiter, struct loop *loop, int wake_fd,
			      struct err *e);

/* An update has two steps, so that a request that fails elsewhere can leave it undone. */
must_check int limiter_prepare_update(struct limiter *limiter, struct err *e);
/* Replaces the buckets that @config has. */
void limiter_update(struct limiter *limiter, const struct limiter_config *config);

bool limiter_is_open(struct limiter *limiter);
/* Charges one operation of @bytes. */
void limiter_charge(struct limiter *limiter, uint64_t bytes);

void limiter_visit(struct visitor *v, struct limiter *limiter);
