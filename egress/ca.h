/* The certificate authority that a sandbox's guest trusts. It has a P-256 key. */
#pragma once

#include <openssl/x509.h>

#include "proto/host_pattern.h"

struct ca {
	X509 *certificate;
	EVP_PKEY *key;
};

/* Writes a new CA's certificate to both files, and its key to @private_fd. */
must_check int ca_create(int public_fd, int private_fd, struct err *e);
/* @ca must start out zeroed. */
must_check int ca_read(struct ca *ca, const char *pem, struct err *e);

EVP_PKEY *ca_new_key(void);
/* Issues a server certificate for @host. Returns NULL on failure, or if @key is NULL. */
X509 *ca_certify(const struct ca *ca, const struct host *host, EVP_PKEY *key);

/* Fails with @action and the cause from OpenSSL's error queue. */
int openssl_fail(struct err *e, const char *action);
