/* Reaches a target: resolves its name, checks each address, and connects to one that passed. */
#pragma once

#include "base/buffer.h"
#include "egress/policy.h"
#include "egress/resolver.h"
#include "egress/upstream_proxy.h"

struct dial {
	/* Set by the owner. */
	const struct policy *policy;
	const struct target *target; /* without a port, it is only looked up */
	bool is_named; /* by the user, so a company's proxy may be asked for it by that name */
	struct refusal *refusal;
	/* Is called after each later step, which may also have changed the deadline. */
	void (*moved_on)(struct dial *dial);

	enum {
		DIAL_FINDING,
		DIAL_FINDING_PROXY,
		DIAL_CONNECTING,
		DIAL_ASKING_PROXY,
		DIAL_OVER
	} step;
	struct watch socket; /* connected once it is over, unless it was refused */
	uint64_t deadline;   /* or 0 */
	struct chain chain;
	bool has_address, is_unknown;
	struct address address; /* of the target */

	struct query query;
	size_t tried;
	struct buffer reply;
};

void dial_begin(struct dial *dial, struct loop *loop);
void dial_time_out(struct dial *dial);
/* Checks again the addresses that it uses, or may yet. */
must_check int dial_review(const struct dial *dial, struct refusal *refusal);
void dial_free(struct dial *dial);

/* Whether the socket leads to a proxy that takes whole URLs. */
static inline bool dial_is_forwarded(const struct dial *dial)
{
	return dial->chain.headers && dial->is_named && dial->target->port == CHAIN_PLAIN_PORT;
}
