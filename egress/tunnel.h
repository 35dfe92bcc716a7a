/* One connection between the guest and the outside, or one lookup. This decides what crosses it. */
#pragma once

#include "egress/dialer.h"
#include "egress/http_filter.h"
#include "egress/protocol_sniffer.h"
#include "egress/tunnel_peer.h"

enum tunnel_phase {
	TUNNEL_OPENING,	 /* the guest has yet to say what it wants */
	TUNNEL_GREETING, /* an inbound one, which the guest has yet to accept */
	TUNNEL_DIALING,
	TUNNEL_SNIFFING,
	TUNNEL_SHAKING_HANDS,
	TUNNEL_COPYING,
	TUNNEL_EXCHANGING,
	TUNNEL_PARTING, /* the guest has yet to take a last word */
	TUNNEL_OVER,
};

struct tunnel {
	/* Set by the owner. */
	const struct policy *policy;
	const struct secrets *secrets;
	struct peer guest, outside;
	bool is_surplus; /* to the limit on connections */

	enum tunnel_phase phase;
	uint64_t deadline; /* or 0 */
	struct refusal refusal;
	bool is_told; /* the user has a notice of the refusal */

	struct target target; /* or the client of an inbound one */
	struct publication publication;
	bool is_inbound, is_lookup;
	struct grant grant;
	struct dial dial;
	bool watches_line;
	struct first_line line;
	struct exchange exchange;
};

void tunnel_begin_outbound(struct tunnel *tunnel);
void tunnel_begin_inbound(struct tunnel *tunnel, const struct publication *publication);
void tunnel_free(struct tunnel *tunnel);

/* Passes on what the peers have sent. Call it after any change. */
void tunnel_advance(struct tunnel *tunnel);
bool tunnel_wants_input(const struct tunnel *tunnel, const struct peer *from);
void tunnel_time_out(struct tunnel *tunnel);
/* Ends it, for the cause in its refusal if there is one. */
void tunnel_abort(struct tunnel *tunnel);
/* Ends it unless the policy, which has changed, would have let it come as far. */
void tunnel_review(struct tunnel *tunnel);
