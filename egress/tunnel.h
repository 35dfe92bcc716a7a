/* The state machine of one connection between the guest and the outside, or of one lookup. */
#pragma once

#include "egress/dialer.h"
#include "egress/http_filter.h"
#include "egress/protocol_sniffer.h"
#include "egress/tunnel_peer.h"

enum tunnel_phase {
	TUNNEL_OPENING,	  /* the guest has yet to name its target */
	TUNNEL_ACCEPTING, /* the guest has yet to accept an inbound connection */
	TUNNEL_DIALING,
	TUNNEL_SNIFFING,
	TUNNEL_TLS_HANDSHAKE,
	TUNNEL_COPYING,
	TUNNEL_HTTP,
	TUNNEL_CLOSING, /* the guest has yet to read an error response */
	TUNNEL_CLOSED,
};

struct tunnel {
	/* Set by the owner. */
	const struct policy *policy;
	const struct secrets *secrets;
	struct peer guest, outside;
	bool is_over_limit; /* the sandbox is at --max-connections */

	enum tunnel_phase phase;
	uint64_t deadline; /* or 0 */
	struct refusal refusal;
	bool is_recorded; /* the refusal is in the sandbox's list of denials */

	struct target target; /* for an inbound connection, the client */
	struct publication publication;
	bool is_inbound, is_lookup;
	struct grant grant;
	struct dialer dialer;
	bool scans_first_line;
	struct first_line line;
	struct http_filter http;
};

void tunnel_begin_outbound(struct tunnel *tunnel);
void tunnel_begin_inbound(struct tunnel *tunnel, const struct publication *publication);
void tunnel_free(struct tunnel *tunnel);

/* Forwards what the peers have sent. Call this after any change. */
void tunnel_advance(struct tunnel *tunnel);
bool tunnel_wants_input(const struct tunnel *tunnel, const struct peer *from);
void tunnel_time_out(struct tunnel *tunnel);
/* Ends the tunnel, and records its refusal, if any, for the user. */
void tunnel_abort(struct tunnel *tunnel);
/* Ends the tunnel if the changed policy would not have let it get this far. */
void tunnel_recheck(struct tunnel *tunnel);
