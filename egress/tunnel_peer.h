/* One side of a tunnel: a socket, optionally with TLS, and the plain text read from it. */
#pragma once

#include <openssl/ssl.h>

#include "base/net/relay_socket.h"

#define PEER_CHUNK_SIZE (64 * KiB)

struct peer {
	struct relay_socket relay;
	SSL *tls;
	bool tls_has_ended;
	struct buffer input;
};

/* These fail only for TLS. */
must_check int peer_receive(struct peer *peer, size_t max, struct err *e);
/* Takes @tls, and treats the input so far as its first bytes. */
must_check int peer_start_tls(struct peer *peer, SSL *tls, struct err *e);

/* Empties @bytes. */
void peer_send(struct peer *peer, struct buffer *bytes);
/* Half-closes. Unless @is_whole, TLS gets no close_notify, so a truncation stays visible. */
void peer_shut(struct peer *peer, bool is_whole);
void peer_close(struct peer *peer);

static inline bool peer_is_ready(const struct peer *peer)
{
	return !peer->tls || SSL_is_init_finished(peer->tls);
}

static inline bool peer_has_ended(const struct peer *peer)
{
	return peer->tls_has_ended || (peer->relay.has_ended && !peer->relay.is_broken);
}
