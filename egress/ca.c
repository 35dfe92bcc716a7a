#include "egress/ca.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define SERIAL_BITS 127
#define CA_DAYS (30 * 366) /* a paused sandbox cannot be given a new CA */
#define SERVER_DAYS 30
#define BACKDATED_DAYS 2

struct extension {
	int id;
	const char *value;
};

int openssl_fail(struct err *e, const char *action)
{
	const char *cause = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	return fail(e, "%s: %s", action, cause ?: "OpenSSL gives no cause");
}

EVP_PKEY *ca_new_key(void)
{
	return EVP_EC_gen("P-256");
}

static bool set_serial(X509 *certificate)
{
	BIGNUM *serial = BN_new();
	const bool is_set = serial &&
			    BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
			    BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));

	BN_free(serial);
	return is_set;
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
	bool ok = true;
	X509V3_CTX context;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	for (const struct extension *at = extensions; ok && at->value; at++) {
		X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, at->id, at->value);

		ok = extension && X509_add_ext(certificate, extension, -1);
		X509_EXTENSION_free(extension);
	}
	return ok;
}

/* A CA that has no certificate yet signs its own. */
static X509 *sign(const struct ca *ca, const char *subject, EVP_PKEY *key, int days,
		  const struct extension *extensions)
{
	X509 *certificate = X509_new(), *issuer = ca->certificate ?: certificate;

	if (key && certificate && X509_set_version(certificate, X509_VERSION_3) &&
	    set_serial(certificate) &&
	    X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
	    X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
	    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "O", MBSTRING_ASC,
				       (const uint8_t *)subject, -1, -1, 0) &&
	    X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
	    X509_set_pubkey(certificate, key) && add_extensions(certificate, issuer, extensions) &&
	    X509_sign(certificate, ca->key, EVP_sha256()))
		return certificate;
	X509_free(certificate);
	return NULL;
}

static bool write_pem(int fd, X509 *certificate, EVP_PKEY *key)
{
	BIO *file = BIO_new_fd(fd, BIO_NOCLOSE);
	const bool is_written = file && PEM_write_bio_X509(file, certificate) &&
				(!key ||
				 PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));

	BIO_free(file);
	return is_written;
}

int ca_create(int public_fd, int private_fd, struct err *e)
{
	static const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
		{ 0 },
	};
	const struct ca ca = { .key = ca_new_key() };
	X509 *certificate = sign(&ca, "Wick sandbox authority", ca.key, CA_DAYS, extensions);
	const bool is_written = certificate && write_pem(public_fd, certificate, NULL) &&
				write_pem(private_fd, certificate, ca.key);

	X509_free(certificate);
	EVP_PKEY_free(ca.key);
	return is_written ? 0 : openssl_fail(e, "make a certificate authority");
}

int ca_read(struct ca *ca, const char *pem, struct err *e)
{
	BIO *file = BIO_new_mem_buf(pem, -1);
	const bool is_read = file && PEM_read_bio_X509(file, &ca->certificate, NULL, NULL) &&
			     PEM_read_bio_PrivateKey(file, &ca->key, NULL, "");

	BIO_free(file);
	return is_read ? 0 : openssl_fail(e, "read the sandbox's certificate authority");
}

X509 *ca_certify(const struct ca *ca, const struct host *host, EVP_PKEY *key)
{
	/* A comma would begin another name here, and host_parse() admits none. */
	const bool is_literal = host->is_address && strcmp(host->name, HOST_LOOPBACK_NAME) != 0;
	scoped_heap char *name = xasprintf("%s:%s", is_literal ? "IP" : "DNS", host->name);
	const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature" },
		{ NID_ext_key_usage, "serverAuth" },
		{ NID_subject_alt_name, name },
		{ NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" },
		{ 0 },
	};

	return sign(ca, "Wick's proxy", key, SERVER_DAYS, extensions);
}
