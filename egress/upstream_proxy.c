#include "egress/upstream_proxy.h"

#include <string.h>

#include "base/base64.h"
#include "base/percent.h"

#define SCHEME "http://"

static const char *first_set(const char *const *names)
{
	for (; *names; names++) {
		if (getenv_or_null(*names))
			return *names;
	}
	return NULL;
}

/* A name there stands for its subdomains too. */
static bool is_listed(const char *item, const struct target *target)
{
	struct pattern pattern;
	struct err ignored;

	item += strncmp(item, "*.", 2) == 0 ? 2 : *item == '.';
	if (pattern_parse(&pattern, item, &ignored) < 0)
		return false;
	if (pattern_matches(&pattern, target))
		return true;
	if (pattern.kind == PATTERN_NAME)
		pattern.kind = PATTERN_SUBDOMAINS;
	return pattern_matches(&pattern, target);
}

static bool is_exempt(const struct target *target)
{
	const char *variable = first_set((const char *[]){ "no_proxy", "NO_PROXY", NULL });
	scoped_heap char *list = xstrdup(variable ? getenv(variable) : "");

	for (char *rest = list, *item; (item = strtok_r(rest, ", \t\r\n", &rest));) {
		if (is_listed(item, target))
			return true;
	}
	return target->host.is_address && address_is_loopback(&target->host.address);
}

static char *authorization(char *credentials)
{
	percent_decode(credentials);

	scoped_heap char *both = xasprintf("%s%s", credentials,
					   strchr(credentials, ':') ? "" : ":");
	scoped_heap char *encoded = base64_encode(both, strlen(both));
	return xasprintf("Proxy-Authorization: Basic %s\r\n", encoded);
}

static bool parse_url(struct chain *chain, char *url)
{
	uint64_t port = CHAIN_PLAIN_PORT;
	struct err ignored;

	url += strspn(url, " \t");
	url += strncasecmp(url, SCHEME, strlen(SCHEME)) == 0 ? strlen(SCHEME) : 0;
	if (strstr(url, "://"))
		return false;

	char *at_sign = strrchr(url, '@'), *host = at_sign ? at_sign + 1 : url;
	if (at_sign)
		*at_sign = '\0';
	chain->headers = at_sign ? authorization(url) : xstrdup("");
	host[strcspn(host, "/ \t\r\n")] = '\0';

	char *colon = strchr(strchr(host, ']') ?: host, ':');
	if (colon && (!parse_u64(colon + 1, strlen(colon + 1), UINT16_MAX, &port) || !port))
		return false;
	chain->proxy.port = port;
	return host_parse(&chain->proxy.host, host, colon ? (size_t)(colon - host) : strlen(host),
			  &ignored) == 0;
}

char *chain_plain_credentials(void)
{
	const char *url = getenv("http_proxy") ?: "", *scheme_end = strstr(url, "://");
	const char *start = scheme_end ? scheme_end + strlen("://") : url + strspn(url, " \t"),
		   *end = strrchr(start, '@');
	char *credentials = end ? xasprintf("%.*s", (int)(end - start), start) : NULL;

	if (credentials)
		percent_decode(credentials);
	return credentials;
}

int chain_find(struct chain *chain, const struct target *target, struct err *e)
{
	/* As in curl, HTTP_PROXY is left out: a CGI program gets it from a request's header. */
	const char *variable =
		first_set(target->port == CHAIN_PLAIN_PORT ?
				  (const char *[]){ "http_proxy", NULL } :
				  (const char *[]){ "https_proxy", "HTTPS_PROXY", NULL });

	if (!variable || is_exempt(target))
		return 0;

	scoped_heap char *url = xstrdup(getenv(variable));
	if (!parse_url(chain, url))
		return fail(e,
			    "the host's %s is not of the form http://[USER:PASSWORD@]HOST[:PORT]",
			    variable);
	return 0;
}
