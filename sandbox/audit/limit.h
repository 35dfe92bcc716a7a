/* The audit trail's size limit. It is stored beside the trail, so all writers have the same. */
#pragma once

#include <jansson.h>

#include "sandbox/audit.h"
#include "sandbox/audit/files.h"

#define AUDIT_LIMIT_DEFAULT_MIB 1024
/* The size is looked at whenever a file grows past a multiple of this. */
#define AUDIT_CHECK_STEP (64 * KiB)
#define AUDIT_TRIM_MODE "trim-audit" /* of wick-keeper */

struct audit_limit {
	uint64_t max_bytes;
	/* For each day, how many of its first bytes were written before there was a limit. */
	json_t *exempt;
};

void audit_limit_free(struct audit_limit *limit);
#define scoped_audit_limit scoped(audit_limit_free) struct audit_limit

/* Waits until no other process trims the trail or changes its limit. Closing the result unlocks. */
int audit_lock(struct err *e);

/* These two need the lock. The first use of a trail exempts what it holds by then. */
must_check int audit_limit_load(int dir, struct audit_limit *limit, struct err *e);
/* Nothing is exempt from a limit that the user has chosen. */
must_check int audit_limit_set(int dir, uint32_t mib, struct err *e);

/* How many bytes at the start of files->all[@index] are neither counted nor dropped. */
uint64_t audit_limit_exempts(const struct audit_limit *limit, const struct audit_files *files,
			     size_t index);

struct audit_usage audit_limit_measure(const struct audit_limit *limit, int dir,
				       const struct audit_files *files);
bool audit_limit_is_near(const struct audit_limit *limit, struct audit_usage usage);

/* Whether the trail, with @more bytes, needs a trim that no process has begun. It never waits. */
bool audit_trim_is_due(size_t more);
/* Leaves it to a wick-keeper, even from a thread. After a failure the next check tries again. */
void audit_trim_spawn(void);
/* In that wick-keeper: takes the lock, trims, and records a failure in the trail. */
void audit_trim_unattended(void);
