/* The certificate authority that a sandbox's guest trusts. It has a P-256 key. */
#pragma once

#include <openssl/x509.h>

#include "proto/host_pattern.h"

struct authority {
	X509 *certificate;
	EVP_PKEY *key;
};

/* Writes the certificate to both, and the key to the second. */
must_check int authority_create(int public_fd, int private_fd, struct err *e);
must_check int authority_read(struct authority *authority, const char *text, struct err *e);

EVP_PKEY *authority_new_key(void);
/* NULL on failure. */
X509 *authority_certify(const struct authority *authority, const struct host *host, EVP_PKEY *key);

/* Fails with @action and what OpenSSL has last complained of. */
int openssl_fail(struct err *e, const char *action);
