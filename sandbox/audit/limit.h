/* The audit trail's size limit. It is stored beside the trail, so all writers have the same. */
#pragma once

#include "sandbox/audit.h"
#include "sandbox/audit/files.h"

#define AUDIT_TRIM_MODE "trim-audit" /* of wick-keeper */

/* Returns the trail's folder, locked against trims and changes of limit. @flags may be LOCK_NB. */
int audit_lock(int flags, struct err *e);

/* Lists and measures the files, under the lock. Lines from before there was a limit are exempt. */
must_check int audit_limit_measure(int dir, struct audit_files *files, struct audit_usage *usage,
				   struct err *e);
/* Needs the lock too. Nothing is exempt from a limit that the user has chosen. */
must_check int audit_limit_set(int dir, uint32_t mib, struct err *e);
bool audit_limit_is_near(struct audit_usage usage);

/* Whether the trail, with @more bytes, needs a trim that no process has begun. Never waits. */
bool audit_needs_trim(size_t more);
/* Starts a wick-keeper for the trim. After a failure, the next check tries again. */
void audit_trim_spawn(void);
/* In that wick-keeper: takes the lock, trims, and records a failure in the trail. */
void audit_trim_unattended(void);
