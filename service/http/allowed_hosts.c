/*
 * Checks a request's Host header against DNS rebinding: any web page can make its own name resolve
 * to 127.0.0.1 and then read from a server there, but its Host gives it away.
 */
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "proto/address.h"
#include "service/http/server.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define NAME_LEN_MAX 253

static bool is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
		       IN_LOOPBACKNET;

	const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
	return IN6_IS_ADDR_LOOPBACK(ip) ||
	       (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

/* Returns the name in NAME[:PORT] or [ADDRESS][:PORT], without a final dot. */
static char *name_of(const char *host)
{
	if (*host == '[')
		return xasprintf("%.*s", (int)strcspn(host + 1, "]"), host + 1);

	const size_t len = strcspn(host, ": \t");
	return xasprintf("%.*s", (int)len - (len && host[len - 1] == '.'), host);
}

int allowed_hosts_open(struct http_server *server, const struct sockaddr *listening, struct err *e)
{
	for (char *const *host = server->allowed_hosts; *host; host++) {
		const size_t len = strspn(*host, NAME_LETTERS);

		if (!len || len > NAME_LEN_MAX || (*host)[len] || **host == '.')
			return fail(e,
				    "--allow-host '%.300s' is invalid; give a name without a port, "
				    "which covers those under it too",
				    *host);
	}
	server->is_on_loopback = is_loopback(listening);
	return 0;
}

void allowed_hosts_add_certificate(struct http_server *server, const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);

	server->parsed_certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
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

static bool is_allowed(const struct http_server *server, const char *name)
{
	/* An address cannot be rebound, since no name server is asked. */
	if (address_parse(&(struct address){ 0 }, name))
		return true;
	if (is_within(name, "localhost") || is_within(name, server->listen))
		return true;
	if (server->domain && is_within(name, server->domain))
		return true;
	for (char *const *host = server->allowed_hosts; *host; host++) {
		if (is_within(name, *host))
			return true;
	}
	return server->parsed_certificate &&
	       X509_check_host(server->parsed_certificate, name, 0, 0, NULL) == 1;
}

/* A browser always sends the header. */
int allowed_hosts_check(const struct http_server *server, const char *host, struct err *e)
{
	const bool is_enforced = *server->allowed_hosts ||
				 (server->is_on_loopback && !server->identity);

	if (!is_enforced || !host)
		return 0;

	scoped_heap char *name = name_of(host);
	if (is_allowed(server, name))
		return 0;
	return fail_as(e, ERR_DENIED,
		       "the Host '%.*s' is not this server's; use its address, or start it with "
		       "--allow-host",
		       NAME_LEN_MAX, name);
}
