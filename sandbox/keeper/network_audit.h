/*
 * Puts a proxy's reports in the audit trail, at a bounded rate. Those that get no line of their own
 * are folded: added up, and written later as one line with a count. The proxy is not trusted, so
 * this is the keeper's job.
 */
#pragma once

#include "sandbox/store/record.h"

#define NETWORK_AUDIT_INTERVAL_NS (10 * NS_PER_S)

/* Each is bounded by itself, so that a flood of one cannot hide another. */
enum report_class { REPORTS_REFUSED, REPORTS_LOOKUP, REPORTS_CONNECTION, REPORT_CLASSES };

/* A zeroed one is empty. */
struct network_audit {
	struct report_fold {
		/* By a report's subject: null if it has had its line, or the sum of those since. */
		json_t *named;
		json_t *others;	     /* the same by kind and outcome, when the first is full */
		uint64_t paid_until; /* when the lines so far will have been earned */
	} folds[REPORT_CLASSES];
};

/* Call network_audit_flush() within NETWORK_AUDIT_INTERVAL_NS afterwards. */
void network_audit_take(struct network_audit *audit, const struct record *record,
			json_t *untrusted);
/* Writes the sums. Returns whether it remembers anything, and so needs another flush. */
bool network_audit_flush(struct network_audit *audit, const struct record *record);
void network_audit_free(struct network_audit *audit);
