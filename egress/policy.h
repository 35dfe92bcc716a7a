/* What a sandbox's rules allow. Nothing here touches the network. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "egress/refusal.h"
#include "proto/rule.h"

struct policy {
	struct policy_rule {
		struct rule rule;
		struct usage_counter *tally; /* if it has limits */
	} *rules;
	size_t rule_count;
	/* These only take away from the rules: what is denied is refused, unless it is excepted. */
	struct buffer denied, excepted; /* of struct pattern */
	struct publication publications[PUBLICATIONS_MAX];
	size_t publication_count;
	uint64_t connections_max, bytes_per_s, traffic_max; /* the last two may be 0 */

	struct usage_counters *usage_counters;
	bool (*is_own)(const struct address *address);
};

/* Replaces the rules with those of a sandbox's "network". After a failure there are none. */
must_check int policy_load(struct policy *policy, json_t *network, struct err *e);
void policy_clear(struct policy *policy);

/* What the narrowest rules that match a target say, together. */
struct grant {
	bool is_by_name;   /* so the name in what the guest sends must be the same */
	bool has_own_rule; /* that names it, so a company's proxy may be asked for the name */
	bool has_limits, inspects;
};

must_check int policy_grant(const struct policy *policy, const struct target *target,
			    struct grant *grant, struct refusal *refusal);
/* For an address that an allowed name has. */
must_check int policy_check_address(const struct policy *policy, const struct target *target,
				    const struct address *address, struct refusal *refusal);

struct request_line {
	const char *method, *path; /* the latter with any query */
	bool overrides_method, offers_websocket;
};

/* Counts it too, if it is new. */
must_check int policy_check_request(const struct policy *policy, const struct target *target,
				    const struct request_line *request, bool is_new,
				    struct refusal *refusal);

/* Whether any of the sandbox's total is left. */
must_check int policy_check_traffic(const struct policy *policy, struct refusal *refusal);

const struct publication *policy_find_publication(const struct policy *policy, uint32_t host_port);
