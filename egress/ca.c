#include "egress/ca.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define SERIAL_BITS 127
#define AUTHORITY_DAYS (30 * 366) /* a paused sandbox cannot be given another */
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

EVP_PKEY *authority_new_key(void)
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
	bool is_sound = true;
	X509V3_CTX context;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	for (const struct extension *at = extensions; is_sound && at->value; at++) {
		X509_EXTENSION *made = X509V3_EXT_conf_nid(NULL, &context, at->id, at->value);

		is_sound = made && X509_add_ext(certificate, made, -1);
		X509_EXTENSION_free(made);
	}
	return is_sound;
}

/* An authority without a certificate signs its own. */
static X509 *sign(const struct authority *authority, const char *subject, EVP_PKEY *key, int days,
		  const struct extension *extensions)
{
	X509 *made = X509_new(), *issuer = authority->certificate ?: made;

	if (made && X509_set_version(made, X509_VERSION_3) && set_serial(made) &&
	    X509_time_adj_ex(X509_getm_notBefore(made), -BACKDATED_DAYS, 0, NULL) &&
	    X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) &&
	    X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
				       (const uint8_t *)subject, -1, -1, 0) &&
	    X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
	    X509_set_pubkey(made, key) && add_extensions(made, issuer, extensions) &&
	    X509_sign(made, authority->key, EVP_sha256()))
		return made;
	X509_free(made);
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

int authority_create(int public_fd, int private_fd, struct err *e)
{
	static const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
		{ 0 },
	};
	const struct authority own = { .key = authority_new_key() };
	X509 *made = own.key ? sign(&own, "Wick sandbox authority", own.key, AUTHORITY_DAYS,
				    extensions) :
			       NULL;
	const bool is_written = made && write_pem(public_fd, made, NULL) &&
				write_pem(private_fd, made, own.key);

	X509_free(made);
	EVP_PKEY_free(own.key);
	return is_written ? 0 : openssl_fail(e, "make a certificate authority");
}

int authority_read(struct authority *authority, const char *text, struct err *e)
{
	BIO *file = BIO_new_mem_buf(text, -1);

	authority->certificate = file ? PEM_read_bio_X509(file, NULL, NULL, NULL) : NULL;
	authority->key = authority->certificate ? PEM_read_bio_PrivateKey(file, NULL, NULL, "") :
						  NULL;
	BIO_free(file);
	if (authority->key)
		return 0;
	X509_free(authority->certificate);
	return openssl_fail(e, "read the sandbox's certificate authority");
}

X509 *authority_certify(const struct authority *authority, const struct host *host, EVP_PKEY *key)
{
	/* A host's name has no comma, which would begin another here. */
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

	return sign(authority, "Wick's proxy", key, SERVER_DAYS, extensions);
}
