/*
 * Puts a proxy's reports in the audit trail, at a bounded rate. Reports that get no line of their
 * own are added up, and written later as one line with a count. The keeper does this, since the
 * proxy is not trusted.
 */
#pragma once

#include "sandbox/store/record.h"

#define NETWORK_AUDIT_INTERVAL_NS (10 * NS_PER_S)

/* Each class has its own rate, so that a flood in one cannot hide the others. */
enum report_class { REPORTS_REFUSED, REPORTS_LOOKUP, REPORTS_CONNECTION, REPORT_CLASSES };

struct network_audit {
	struct report_sums {
		/* By a report's subject: null if it has had its line, or the sum of those since. */
		json_t *named;
		json_t *others;		     /* the same by kind and outcome, once @named is full */
		uint64_t budget_spent_until; /* on the monotonic clock */
	} classes[REPORT_CLASSES];
};

/* Call network_audit_flush() within NETWORK_AUDIT_INTERVAL_NS afterwards. */
void network_audit_take(struct network_audit *audit, const struct record *record,
			json_t *untrusted);
/* Writes the sums. Returns whether it remembers anything, and so needs another flush. */
bool network_audit_flush(struct network_audit *audit, const struct record *record);
