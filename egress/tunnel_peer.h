/* One side of a tunnel: a wire, perhaps with TLS over it, and what has come from it. */
#pragma once

#include <openssl/ssl.h>

#include "base/relay_socket.h"

#define PEER_PIECE (64 * KiB)

struct peer {
	struct relay_socket wire;
	SSL *tls;
	bool tls_has_ended;
	struct buffer input; /* in plain text */
};

/* These fail only for TLS. */
must_check int peer_receive(struct peer *peer, size_t max, struct err *e);
/* Takes @tls. The input so far was its first bytes. */
must_check int peer_start_tls(struct peer *peer, SSL *tls, struct err *e);

/* Empties @bytes. */
void peer_send(struct peer *peer, struct buffer *bytes);
/* A TLS stream that was cut short is passed on as one, without its closing alert. */
void peer_shut(struct peer *peer, bool is_whole);
void peer_close(struct peer *peer);

static inline bool peer_is_ready(const struct peer *peer)
{
	return !peer->tls || SSL_is_init_finished(peer->tls);
}

static inline bool peer_has_ended(const struct peer *peer)
{
	return peer->tls_has_ended || (peer->wire.has_ended && !peer->wire.is_broken);
}
