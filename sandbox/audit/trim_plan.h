/*
 * Decides which lines a trim of the audit trail drops. Three steps each take only what those before
 * could not: from the sandboxes that hold most, from the tenants that hold most, and from all. Each
 * takes the oldest lines, and the first two leave everyone a share of the limit.
 */
#pragma once

#include "base/buffer.h"

enum quota_scope { QUOTA_OF_SANDBOX, QUOTA_OF_TENANT, QUOTA_OF_ALL };

/* How much of one owner's lines is still to be dropped. */
struct drop_quota {
	uint64_t owner; /* a hash */
	enum quota_scope scope;
	uint64_t bytes_left;
};

/* Begins zeroed, with a random seed. */
struct audit_plan {
	uint64_t seed;
	struct buffer usages;
	size_t merged_count;
	struct drop_quota *quotas;
	size_t quota_count;
};

void audit_plan_free(struct audit_plan *plan);

/* Call this for each line that counts toward the limit. @line ends with a NUL. */
void audit_plan_count(struct audit_plan *plan, const char *line, size_t len);
/* Sets the quotas. If @is_short_of_space, no sandbox keeps more than its share. */
void audit_plan_finish(struct audit_plan *plan, uint64_t max_bytes, bool is_short_of_space);
/* Charges a line to the quota that drops it, and returns that; or NULL. Go oldest first. */
struct drop_quota *audit_plan_drop(struct audit_plan *plan, const char *line, size_t len);
bool audit_plan_is_done(const struct audit_plan *plan);
