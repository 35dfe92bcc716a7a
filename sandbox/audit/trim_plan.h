/*
 * Decides which lines a trim of the audit trail drops. Three steps each take only what those before
 * could not: from the sandboxes that hold most, from the tenants that hold most, and from all. Each
 * takes the oldest lines, and the first two leave everyone a share of the limit.
 */
#pragma once

#include "base/buffer.h"

enum cut_scope { CUT_SANDBOX, CUT_TENANT, CUT_ALL };

struct audit_cut {
	uint64_t owner; /* a hash */
	enum cut_scope scope;
	uint64_t bytes_due;
};

/* A zeroed one with a random seed is empty. */
struct audit_plan {
	uint64_t seed;
	struct buffer usages;
	size_t merged_count;
	struct audit_cut *cuts;
	size_t cut_count;
};

void audit_plan_free(struct audit_plan *plan);

/* Takes each line that counts toward the limit. @line ends with a NUL. */
void audit_plan_count(struct audit_plan *plan, const char *line, size_t len);
/* Makes the cuts. If @is_short_of_space, no sandbox keeps more than its share. */
void audit_plan_finish(struct audit_plan *plan, uint64_t max_bytes, bool is_short_of_space);
/* Returns the cut that takes this line, and has that much less due; or NULL. Go oldest first. */
struct audit_cut *audit_plan_take(struct audit_plan *plan, const char *line, size_t len);
bool audit_plan_is_done(const struct audit_plan *plan);
