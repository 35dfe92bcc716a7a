#include "egress/tunnel_peer.h"

#include <openssl/err.h>

#include "egress/ca.h"

#define RECORD_MAX (16 * KiB)

static uint8_t cipher_text[PEER_CHUNK_SIZE];

static void flush_tls(struct peer *peer)
{
	for (int len;
	     (len = BIO_read(SSL_get_wbio(peer->tls), cipher_text, sizeof(cipher_text))) > 0;)
		relay_socket_send(&peer->relay, cipher_text, len);
}

static int fail_tls(const struct peer *peer, struct err *e)
{
	const long verdict = SSL_get_verify_result(peer->tls);

	if (verdict == X509_V_OK)
		return openssl_fail(e, SSL_is_server(peer->tls) ? "TLS with the sandbox" :
								  "TLS with the server");
	return fail(e, "its certificate is not trusted: %s; SSL_CERT_FILE names the host's roots",
		    X509_verify_cert_error_string(verdict));
}

static int decrypt(struct peer *peer, const void *bytes, size_t len, struct err *e)
{
	int got;

	ERR_clear_error();
	if (len && BIO_write(SSL_get_rbio(peer->tls), bytes, (int)len) <= 0)
		return openssl_fail(e, "receive TLS");
	while ((got = SSL_read(peer->tls, buffer_reserve(&peer->input, RECORD_MAX), RECORD_MAX)) >
	       0)
		peer->input.len += got;

	const int status = SSL_get_error(peer->tls, got);
	flush_tls(peer);
	peer->tls_has_ended = status == SSL_ERROR_ZERO_RETURN;
	return peer->tls_has_ended || status == SSL_ERROR_WANT_READ ? 0 : fail_tls(peer, e);
}

int peer_receive(struct peer *peer, size_t max, struct err *e)
{
	if (!peer->tls) {
		void *space = buffer_reserve(&peer->input, max);

		peer->input.len += relay_socket_receive(&peer->relay, space, max);
		return 0;
	}

	const size_t len = relay_socket_receive(&peer->relay, cipher_text,
						min_u64(max, sizeof(cipher_text)));
	if (!len || peer->tls_has_ended)
		return 0;
	return decrypt(peer, cipher_text, len, e);
}

int peer_start_tls(struct peer *peer, SSL *tls, struct err *e)
{
	scoped_buffer first = peer->input;

	peer->input = (struct buffer){ 0 };
	peer->tls = tls;
	if (!tls)
		return -1;
	return decrypt(peer, first.bytes, first.len, e);
}

void peer_send(struct peer *peer, struct buffer *bytes)
{
	if (!peer->tls) {
		relay_socket_send(&peer->relay, bytes->bytes, bytes->len);
	} else if (bytes->len && !peer->relay.wants_shut) {
		peer->relay.is_broken |= SSL_write(peer->tls, bytes->bytes, (int)bytes->len) <= 0;
		flush_tls(peer);
	}
	buffer_free(bytes);
}

void peer_shut(struct peer *peer, bool is_whole)
{
	if (peer->tls && is_whole && !peer->relay.wants_shut) {
		SSL_shutdown(peer->tls);
		flush_tls(peer);
	}
	relay_socket_shut(&peer->relay);
}

void peer_close(struct peer *peer)
{
	relay_socket_close(&peer->relay);
	buffer_free(&peer->input);
	SSL_free(peer->tls);
	peer->tls = NULL;
	peer->tls_has_ended = false;
}
