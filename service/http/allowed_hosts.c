#include "service/http/allowed_hosts.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define NAME_LEN_MAX 253

static bool is_enforced;
static X509 *certificate;

static bool is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
		       IN_LOOPBACKNET;

	const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
	return IN6_IS_ADDR_LOOPBACK(ip) ||
	       (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

/* Of NAME[:PORT] or [ADDRESS][:PORT], without a final dot. */
static char *name_of(const char *host)
{
	if (*host == '[')
		return xasprintf("%.*s", (int)strcspn(host + 1, "]"), host + 1);

	const size_t len = strcspn(host, ": \t");
	return xasprintf("%.*s", (int)len - (len && host[len - 1] == '.'), host);
}

int allowed_hosts_open(const struct sockaddr *listening, struct err *e)
{
	for (char *const *host = settings.allowed_hosts; *host; host++) {
		const size_t len = strspn(*host, NAME_LETTERS);

		if (!len || len > NAME_LEN_MAX || (*host)[len] || **host == '.')
			return fail(e,
				    "--allow-host '%.300s' is invalid; give a name without a port, "
				    "which covers those under it too",
				    *host);
	}
	if (settings.node && *settings.allowed_hosts)
		return fail(e, "a node serves only gateways; give --allow-host to those");
	is_enforced = *settings.allowed_hosts || (is_loopback(listening) && !settings.node);
	return 0;
}

void allowed_hosts_add_certificate(const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);

	certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
	BIO_free(text);
}

static bool is_within(const char *name, const char *host)
{
	scoped_heap char *domain = name_of(host);

	if (strlen(name) < strlen(domain))
		return false;

	const char *end = name + strlen(name) - strlen(domain);
	return strcasecmp(end, domain) == 0 && (end == name || end[-1] == '.');
}

/* No name server has a say in where one leads. */
static bool is_address(const char *name)
{
	struct in6_addr ip;

	return inet_pton(AF_INET, name, &ip) == 1 || inet_pton(AF_INET6, name, &ip) == 1;
}

static bool is_allowed(const char *name)
{
	if (is_address(name) || is_within(name, "localhost") || is_within(name, settings.listen))
		return true;
	if (settings.domain && is_within(name, settings.domain))
		return true;
	for (char *const *host = settings.allowed_hosts; *host; host++) {
		if (is_within(name, *host))
			return true;
	}
	return certificate && X509_check_host(certificate, name, 0, 0, NULL) == 1;
}

/* A browser always sends the header. */
int allowed_hosts_check(const char *host, struct err *e)
{
	if (!is_enforced || !host)
		return 0;

	scoped_heap char *name = name_of(host);
	if (is_allowed(name))
		return 0;
	return fail_as(e, ERR_DENIED,
		       "the Host '%.*s' is not this server's; use its address, or start it with "
		       "--allow-host",
		       NAME_LEN_MAX, name);
}
