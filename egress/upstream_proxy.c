#include "egress/upstream_proxy.h"

#include <string.h>

#include "base/base64.h"
#include "base/net/percent.h"

#define SCHEME "http://"

/* A name in no_proxy stands for its subdomains too. */
static bool no_proxy_item_matches(const char *item, const struct target *target)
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
	scoped_heap char *list = xstrdup(getenv_or_null("no_proxy") ?: getenv("NO_PROXY") ?: "");

	for (char *rest = list, *item; (item = strtok_r(rest, ", \t\r\n", &rest));) {
		if (no_proxy_item_matches(item, target))
			return true;
	}
	return target->host.is_address && address_is_loopback(&target->host.address);
}

static char *authorization_header(char *credentials)
{
	percent_decode(credentials);

	scoped_heap char *pair = xasprintf("%s%s", credentials,
					   strchr(credentials, ':') ? "" : ":");
	scoped_heap char *encoded = base64_encode(pair, strlen(pair));
	return xasprintf("Proxy-Authorization: Basic %s\r\n", encoded);
}

static bool parse_url(struct upstream_proxy *upstream, char *url)
{
	uint64_t port = HTTP_PORT;
	struct err ignored;

	url += strspn(url, " \t");
	url += strncasecmp(url, SCHEME, strlen(SCHEME)) == 0 ? strlen(SCHEME) : 0;
	if (strstr(url, "://"))
		return false;

	char *at_sign = strrchr(url, '@'), *host = at_sign ? at_sign + 1 : url;
	if (at_sign)
		*at_sign = '\0';
	upstream->headers = at_sign ? authorization_header(url) : xstrdup("");
	host[strcspn(host, "/ \t\r\n")] = '\0';

	char *colon = strchr(strchr(host, ']') ?: host, ':');
	if (colon && (!parse_u64(colon + 1, strlen(colon + 1), UINT16_MAX, &port) || !port))
		return false;
	upstream->target.port = port;
	return host_parse(&upstream->target.host, host,
			  colon ? (size_t)(colon - host) : strlen(host), &ignored) == 0;
}

char *upstream_proxy_http_credentials(void)
{
	const char *url = getenv("http_proxy") ?: "", *scheme_end = strstr(url, "://");
	const char *start = scheme_end ? scheme_end + strlen("://") : url + strspn(url, " \t"),
		   *end = strrchr(start, '@');

	if (!end)
		return NULL;

	char *credentials = xasprintf("%.*s", (int)(end - start), start);
	percent_decode(credentials);
	return credentials;
}

int upstream_proxy_find(struct upstream_proxy *upstream, const struct target *target, struct err *e)
{
	const char *variable = getenv_or_null("https_proxy") ? "https_proxy" : "HTTPS_PROXY";

	/* As in curl, HTTP_PROXY is ignored: a CGI program gets it from a request's header. */
	if (target->port == HTTP_PORT)
		variable = "http_proxy";
	if (!getenv_or_null(variable) || is_exempt(target))
		return 0;

	scoped_heap char *url = xstrdup(getenv(variable));
	if (!parse_url(upstream, url))
		return fail(e,
			    "the host's %s is not of the form http://[USER:PASSWORD@]HOST[:PORT]",
			    variable);
	return 0;
}
