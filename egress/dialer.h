/*
 * Connects to a target: resolves its name, checks each address against the policy, and tries those
 * that pass, directly or through the host's own proxy.
 */
#pragma once

#include "base/buffer.h"
#include "egress/policy.h"
#include "egress/resolver.h"
#include "egress/upstream_proxy.h"

struct dialer {
	/* Set by the owner. */
	const struct policy *policy;
	const struct target *target; /* with port 0, the name is only resolved */
	bool is_named; /* a rule names the target, so the host's proxy may resolve it */
	struct refusal *refusal;
	/* Called after each asynchronous step, which may have changed the deadline. */
	void (*on_progress)(struct dialer *dialer);

	enum {
		DIALER_RESOLVING,
		DIALER_RESOLVING_PROXY,
		DIALER_CONNECTING,
		DIALER_AWAITING_PROXY,
		DIALER_DONE
	} step;
	struct watch socket; /* connected at DIALER_DONE, unless there is a refusal */
	uint64_t deadline;   /* or 0 */
	struct upstream_proxy upstream;
	bool has_address, is_not_found;
	struct address address; /* of the target */

	struct query query;
	size_t tried;	     /* of the query's addresses */
	struct buffer reply; /* to CONNECT */
};

void dialer_start(struct dialer *dialer, struct loop *loop);
void dialer_time_out(struct dialer *dialer);
/* Checks the address in use, and those still to be tried, against a changed policy. */
must_check int dialer_recheck(const struct dialer *dialer, struct refusal *refusal);
void dialer_free(struct dialer *dialer);

/* Whether the socket leads to a proxy that takes absolute URLs. */
static inline bool dialer_is_forwarded(const struct dialer *dialer)
{
	return dialer->upstream.headers && dialer->is_named && dialer->target->port == HTTP_PORT;
}
