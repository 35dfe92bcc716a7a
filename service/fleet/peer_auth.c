#include "service/fleet/peer_auth.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#define CONNECT_TIMEOUT_NS (10 * NS_PER_S)
#define PROBE_PERIOD_S 10 /* so that a machine which has lost power is noticed */
#define SILENCE_MAX_MS 60000

static EVP_PKEY *key;
static SSL_CTX *client;
static char *identity, token[TOKEN_SIZE];

/* Only the certificate's key counts, so it has no host's name and never expires. */
static char *make_identity(void)
{
	X509 *certificate = X509_new();
	BIO *text = BIO_new(BIO_s_mem());
	X509_NAME *name = certificate && text ? X509_get_subject_name(certificate) : NULL;
	char *bytes, *made = NULL;

	if (name && X509_set_version(certificate, X509_VERSION_3) &&
	    ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
	    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (uint8_t *)"wick-node", -1, -1,
				       0) &&
	    X509_set_issuer_name(certificate, name) &&
	    ASN1_TIME_set(X509_getm_notBefore(certificate), 0) &&
	    ASN1_TIME_set_string(X509_getm_notAfter(certificate), "99991231235959Z") &&
	    X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL) &&
	    PEM_write_bio_X509(text, certificate) &&
	    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL)) {
		const long len = BIO_get_mem_data(text, &bytes);

		made = strndup(bytes, len);
	}
	X509_free(certificate);
	BIO_free(text);
	return made;
}

static int has_our_key(X509_STORE_CTX *chain, void *unused)
{
	if (EVP_PKEY_eq(X509_get0_pubkey(X509_STORE_CTX_get0_cert(chain)), key) == 1)
		return true;
	X509_STORE_CTX_set_error(chain, X509_V_ERR_APPLICATION_VERIFICATION);
	return false;
}

int peer_auth_open(struct err *e)
{
	uint8_t seed[DERIVED_KEY_SIZE];

	master_key_derive(seed, "key", "nodes");
	master_key_token(token, "key", "callers");
	key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed));
	identity = key ? make_identity() : NULL;
	client = SSL_CTX_new(TLS_client_method());
	if (!identity || !client || !SSL_CTX_set_min_proto_version(client, TLS1_3_VERSION))
		return fail(e, "make the fleet's TLS key: %s; use an OpenSSL that has Ed25519",
			    ERR_error_string(ERR_get_error(), NULL));
	SSL_CTX_set_verify(client, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_cert_verify_callback(client, has_our_key, NULL);
	SSL_CTX_set_mode(client, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS |
					 SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	return 0;
}

const char *peer_auth_identity(void)
{
	return identity;
}

const char *peer_auth_token(void)
{
	return token;
}

static int open_socket(struct tls_socket *sock, const char *address, struct err *e)
{
	static const int options[][3] = { { SOL_SOCKET, SO_KEEPALIVE, true },
					  { IPPROTO_TCP, TCP_NODELAY, true },
					  { IPPROTO_TCP, TCP_KEEPIDLE, PROBE_PERIOD_S },
					  { IPPROTO_TCP, TCP_KEEPINTVL, PROBE_PERIOD_S },
					  { IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MAX_MS } };
	scoped_addresses *found = address_resolve(address);

	if (!found)
		return fail(e, "there is no such address");
	sock->fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	for (size_t i = 0; sock->fd >= 0 && i < ARRAY_SIZE(options); i++)
		setsockopt(sock->fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
	if (sock->fd < 0 ||
	    (connect(sock->fd, found->ai_addr, found->ai_addrlen) < 0 && errno != EINPROGRESS))
		return fail(e, "%s", strerror(errno));
	return 0;
}

int peer_auth_connect(struct tls_socket *sock, const char *address, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + CONNECT_TIMEOUT_NS;

	if (open_socket(sock, address, e) < 0)
		return -1;
	sock->tls = SSL_new(client);
	if (!sock->tls || !SSL_set_fd(sock->tls, sock->fd))
		return fail(e, "OpenSSL is out of memory");
	for (int result; (result = SSL_connect(sock->tls)) <= 0;) {
		const int errnum = errno, why = SSL_get_error(sock->tls, result);
		struct pollfd ready = { sock->fd, why == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT };

		ERR_clear_error();
		if (why == SSL_ERROR_SYSCALL)
			return fail(e, "%s", strerror(errnum ?: ECONNRESET));
		if (why != SSL_ERROR_WANT_READ && why != SSL_ERROR_WANT_WRITE)
			return fail(e, "it did not prove that it has the fleet's master key");
		if (poll_until(&ready, 1, deadline) <= 0)
			return fail(e, "%s", strerror(ETIMEDOUT));
	}
	return 0;
}
