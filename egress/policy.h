/* Decides what a sandbox's network rules allow. Nothing here touches the network. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "egress/refusal.h"
#include "proto/network_rule.h"

struct policy {
	struct policy_rule {
		struct rule rule;
		struct usage_counter *counter; /* NULL unless the rule has limits */
	} *rules;
	size_t rule_count;
	/* These only narrow the rules: a denied target is refused unless it is excepted. */
	struct buffer denied, excepted; /* of struct pattern */
	struct publication publications[PUBLICATIONS_MAX];
	size_t publication_count;
	uint64_t connections_max, bytes_per_s, traffic_max; /* the last two may be 0 */

	struct usage_counters *usage;
	bool (*is_host_address)(const struct address *address);
};

/* Replaces the rules with those of a sandbox's "network". After a failure there are none. */
must_check int policy_load(struct policy *policy, json_t *network, struct err *e);

/* The combined verdict of the narrowest rules that match a target. */
struct grant {
	bool is_by_name;   /* SNI and Host must then name the same host */
	bool has_own_rule; /* a rule names the host, so the host's proxy may resolve it */
	bool has_limits, inspects;
};

must_check int policy_grant(const struct policy *policy, const struct target *target,
			    struct grant *grant, struct refusal *refusal);
/* Checks an address that an allowed name has resolved to. */
must_check int policy_check_address(const struct policy *policy, const struct target *target,
				    const struct address *address, struct refusal *refusal);

struct request_line {
	const char *method, *path; /* the path includes any query */
	bool overrides_method, offers_websocket;
};

/* With @is_new, also counts the request against its rule's limits. */
must_check int policy_check_request(const struct policy *policy, const struct target *target,
				    const struct request_line *request, bool is_new,
				    struct refusal *refusal);

/* Fails once the sandbox has used up --max-traffic. */
must_check int policy_check_traffic(const struct policy *policy, struct refusal *refusal);

const struct publication *policy_find_publication(const struct policy *policy, uint32_t host_port);
