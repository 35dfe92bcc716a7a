#include "egress/tls_intercept.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/file.h"
#include "egress/ca.h"
#include "proto/egress.h"

#define PEM_MAX (8 * MiB)

static const uint8_t protocols[] = "\x08http/1.1\x08http/1.0";
static int roots_fd = -1, ca_file = -1;
static struct ca ca;
static EVP_PKEY *server_key;
static SSL_CTX *server_context, *client_context;

void tls_prepare(int ca_fd)
{
	static const char *const defaults[] = { EGRESS_USUAL_ROOTS };
	const char *configured = getenv("SSL_CERT_FILE");

	ca_file = ca_fd;
	for (size_t i = 0; roots_fd < 0 && i < ARRAY_SIZE(defaults); i++)
		roots_fd = open(configured ?: defaults[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
	if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
		return NULL;

	SSL_CTX *context = SSL_CTX_new(method);
	if (!context)
		return NULL;
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(context, 0);
	return context;
}

static SSL *new_session(SSL_CTX *context)
{
	SSL *tls = SSL_new(context);
	BIO *from_peer = BIO_new(BIO_s_mem()), *to_peer = BIO_new(BIO_s_mem());

	if (tls && from_peer && to_peer) {
		SSL_set_bio(tls, from_peer, to_peer);
		return tls;
	}
	BIO_free(from_peer);
	BIO_free(to_peer);
	SSL_free(tls);
	return NULL;
}

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *len, const uint8_t *offered,
			   unsigned offered_len, void *context)
{
	const int status = SSL_select_next_proto((uint8_t **)chosen, len, protocols,
						 sizeof(protocols) - 1, offered, offered_len);

	return status == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int prepare_server(struct err *e)
{
	scoped_buffer text = { 0 };
	SSL_CTX *context = new_context(TLS_server_method());

	if (!context)
		return openssl_fail(e, "set up TLS");
	if (file_read_whole(ca_file, PEM_MAX, &text) < 0 ||
	    ca_read(&ca, (char *)text.bytes, e) < 0) {
		SSL_CTX_free(context);
		return fail(e,
			    "the sandbox's certificate authority is damaged; make a new sandbox");
	}
	SSL_CTX_set_security_level(context, 0); /* vsock is private, and BusyBox needs SHA-1 */
	SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
	server_key = ca_new_key();
	server_context = context;
	return 0;
}

SSL *tls_new_server(const struct host *host, struct err *e)
{
	if (!server_context && prepare_server(e) < 0)
		return NULL;

	X509 *certificate = ca_certify(&ca, host, server_key);
	SSL *tls = new_session(server_context);

	if (certificate && tls && SSL_use_cert_and_key(tls, certificate, server_key, NULL, true)) {
		SSL_set_accept_state(tls);
	} else {
		openssl_fail(e, "make a certificate");
		SSL_free(tls);
		tls = NULL;
	}
	X509_free(certificate);
	return tls;
}

static int add_roots(X509_STORE *store, const struct buffer *text)
{
	BIO *file = BIO_new_mem_buf(text->bytes, (int)text->len);
	int count = 0;

	for (X509 *root; file && (root = PEM_read_bio_X509_AUX(file, NULL, NULL, ""));
	     X509_free(root))
		count += X509_STORE_add_cert(store, root);
	BIO_free(file);
	return count;
}

static int prepare_client(struct err *e)
{
	scoped_buffer text = { 0 };
	SSL_CTX *context = new_context(TLS_client_method());

	if (!context)
		return openssl_fail(e, "set up TLS");
	if (file_read_whole(roots_fd, PEM_MAX, &text) < 0 ||
	    !add_roots(SSL_CTX_get_cert_store(context), &text)) {
		SSL_CTX_free(context);
		return fail(
			e,
			"the host has no root certificate in %s; install ca-certificates, or set "
			"SSL_CERT_FILE to a PEM file",
			getenv("SSL_CERT_FILE") ?: "/etc/ssl");
	}
	SSL_CTX_set_security_level(context, 2);
	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	client_context = context;
	return 0;
}

static bool set_expected_host(SSL *tls, const struct host *host)
{
	char text[INET6_ADDRSTRLEN];

	if (host->is_address)
		return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls),
						     address_format(&host->address, text));
	SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	return SSL_set1_host(tls, host->name) && SSL_set_tlsext_host_name(tls, host->name);
}

SSL *tls_new_client(const struct host *host, struct err *e)
{
	if (!client_context && prepare_client(e) < 0)
		return NULL;

	SSL *tls = new_session(client_context);
	if (tls && set_expected_host(tls, host)) {
		SSL_set_connect_state(tls);
		return tls;
	}
	openssl_fail(e, "set up TLS");
	SSL_free(tls);
	return NULL;
}
