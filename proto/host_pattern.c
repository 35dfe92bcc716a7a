#include "proto/host_pattern.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define NAME_MAX_LEN 253
#define LABEL_MAX_LEN 63

/* Whether inet_aton() and browsers would read @label as a number. */
static bool is_number(const char *label)
{
	if (strncmp(label, "0x", 2) == 0)
		return !label[2 + strspn(label + 2, "0123456789abcdef")];
	return !label[strspn(label, "0123456789")];
}

static int check_name(const char *name, struct err *e)
{
	for (const char *label = name;; label++) {
		const size_t len = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");

		if (label[len] & 0x80)
			return fail(e, "'%s' is not ASCII; write it in Punycode", name);
		if (label[len] == '*')
			return fail(e, "'%s' has a '*' inside; write *.DOMAIN", name);
		if (label[len] && label[len] != '.')
			return fail(e, "'%s' has '%c', which no host name has", name, label[len]);
		if (len == 0 || len > LABEL_MAX_LEN)
			return fail(e, "'%s' has a label that is empty or over %d bytes", name,
				    LABEL_MAX_LEN);
		if (!label[len] && is_number(label))
			return fail(e,
				    "'%s' is no IPv4 address; write four numbers "
				    "from 0 to 255, without leading zeros",
				    name);
		if (!label[len])
			return 0;
		label += len;
	}
}

int host_parse(struct host *host, const char *text, size_t len, struct err *e)
{
	const bool has_brackets = len > 1 && text[0] == '[' && text[len - 1] == ']';

	*host = (struct host){ 0 };
	text += has_brackets;
	len -= has_brackets ? 2 : len > 1 && text[len - 1] == '.';
	if (!len || len > NAME_MAX_LEN || memchr(text, '\0', len))
		return fail(e, "the host is missing, or over %d bytes", NAME_MAX_LEN);
	for (size_t i = 0; i < len; i++)
		host->name[i] = (char)tolower((unsigned char)text[i]);
	if (address_parse(&host->address, host->name)) {
		host->is_address = true;
		address_format(&host->address, host->name);
		return 0;
	}
	if (has_brackets || strchr(host->name, ':'))
		return fail(e, "'%s' is no IPv6 address", host->name);
	if (strcmp(host->name, HOST_LOOPBACK_NAME) == 0)
		host->is_address = address_parse(&host->address, "127.0.0.1");
	return check_name(host->name, e);
}

bool host_is_authority(const struct host *host, const char *text, size_t len)
{
	size_t end = len;
	struct host named;
	struct err ignored;

	while (end && isdigit((unsigned char)text[end - 1]))
		end--;
	end = end && text[end - 1] == ':' ? end - 1 : len;
	return host_parse(&named, text, end, &ignored) == 0 && strcmp(named.name, host->name) == 0;
}

const char *target_format(const struct target *target, char text[TARGET_TEXT_SIZE])
{
	const char *name = target->host.name;

	if (!target->port)
		return name;
	(void)snprintf(text, TARGET_TEXT_SIZE, strchr(name, ':') ? "[%s]:%u" : "%s:%u", name,
		       target->port);
	return text;
}

int range_parse(struct range *range, const char *text, struct err *e)
{
	const size_t len = strcspn(text, "/");
	const unsigned max_bits = memchr(text, ':', len) ? ADDRESS_BITS : IPV4_BITS;
	char first_text[INET6_ADDRSTRLEN];
	uint64_t bits = max_bits;
	struct host host;

	if (host_parse(&host, text, len, e) < 0)
		return -1;
	if (!host.is_address)
		return fail(e, "'%s' is no address%s", host.name,
			    text[len] ? "; a path goes after a space, as in 'HOST path=/a/*'" : "");
	if (text[len] && !parse_u64(text + len + 1, strlen(text + len + 1), max_bits, &bits))
		return fail(e, "'%s' is no prefix length; give one from 0 to %u", text + len + 1,
			    max_bits);
	*range = (struct range){ .base = host.address, .bits = ADDRESS_BITS - max_bits + bits };

	const struct address first = range_first(range);
	if (memcmp(&first, &range->base, sizeof(first)) != 0)
		return fail(e, "'%s' has bits set past its prefix; begin the range at %s", text,
			    address_format(&first, first_text));
	return 0;
}

static int parse_ports(struct pattern *pattern, char *list, struct err *e)
{
	for (const char *item; (item = strsep(&list, ","));) {
		const size_t len = strcspn(item, "-");
		const char *end = item[len] ? item + len + 1 : item;
		uint64_t first, last;

		if (!parse_u64(item, len, UINT16_MAX, &first) ||
		    !parse_u64(end, strlen(end), UINT16_MAX, &last) || !first || first > last)
			return fail(e, "'%s' is no port; give one from 1 to 65535, or FIRST-LAST",
				    item);
		if (pattern->port_count == PORT_RANGES_MAX)
			return fail(e, "it has over %d ports; use a range", PORT_RANGES_MAX);
		pattern->ports[pattern->port_count].first = first;
		pattern->ports[pattern->port_count++].last = last;
	}
	return 0;
}

/* Returns the ports, or NULL. IPv6 has ports only after brackets, which are taken off. */
static char *split_off_ports(char **text)
{
	char *end = **text == '[' ? strchr(*text, ']') : NULL, *colon = strchr(*text, ':');

	if (end && (!end[1] || end[1] == ':')) {
		++*text;
		*end = '\0';
		return end[1] ? end + 2 : NULL;
	}
	if (!colon || strchr(colon + 1, ':'))
		return NULL;
	*colon = '\0';
	return colon + 1;
}

static bool is_subdomain(const char *name, const char *domain)
{
	const size_t len = strlen(name), tail = strlen(domain);

	return len > tail && name[len - tail - 1] == '.' && strcmp(name + len - tail, domain) == 0;
}

static int parse_hosts(struct pattern *pattern, const char *text, struct err *e)
{
	const size_t wildcard = strncmp(text, "*.", 2) == 0 ? 2 : 0;
	struct host host = { .is_address = true };

	if (strcmp(text, "*") == 0)
		return 0;
	if (!strchr(text, '/') &&
	    host_parse(&host, text + wildcard, strlen(text + wildcard), e) < 0)
		return -1;
	if (strcmp(host.name, "localhost") == 0 || is_subdomain(host.name, "localhost"))
		return fail(e,
			    "'localhost' is the sandbox itself; the host is " HOST_LOOPBACK_NAME);
	memcpy(pattern->name, host.name, sizeof(host.name));
	if (host.is_address) {
		pattern->kind = PATTERN_RANGE;
		return range_parse(&pattern->range, text, e);
	}
	pattern->kind = wildcard ? PATTERN_SUBDOMAINS : PATTERN_NAME;
	return 0;
}

int pattern_parse(struct pattern *pattern, const char *text, struct err *e)
{
	const char *scheme_end = strstr(text, "://");
	scoped_heap char *copy = xstrdup(text);
	char *hosts = copy, *ports = split_off_ports(&hosts);

	*pattern = (struct pattern){ .kind = PATTERN_PUBLIC };
	if (scheme_end)
		return fail(e, "'%.*s://' belongs to a URL; give only the host, and perhaps a port",
			    (int)(scheme_end - text), text);
	if (parse_hosts(pattern, hosts, e) < 0)
		return -1;
	return parse_ports(pattern, ports, e);
}

bool pattern_has_port(const struct pattern *pattern, uint16_t port)
{
	for (size_t i = 0; i < pattern->port_count; i++) {
		if (port >= pattern->ports[i].first && port <= pattern->ports[i].last)
			return true;
	}
	return !port || !pattern->port_count;
}

bool pattern_matches(const struct pattern *pattern, const struct target *target)
{
	const struct host *host = &target->host;

	if (!pattern_has_port(pattern, target->port))
		return false;
	switch (pattern->kind) {
	case PATTERN_SUBDOMAINS:
		return !host->is_address && is_subdomain(host->name, pattern->name);
	case PATTERN_NAME:
		return strcmp(host->name, pattern->name) == 0;
	case PATTERN_RANGE:
		return host->is_address && range_contains(&pattern->range, &host->address);
	default:
		return true;
	}
}
