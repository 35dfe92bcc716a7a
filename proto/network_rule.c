#include "proto/network_rule.h"

#include <ctype.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define RATE_MAX 1000000

static int parse_methods(struct rule *rule, char *value, struct err *e)
{
	for (char *at = value; *at; at++)
		*at = (char)toupper((unsigned char)*at);
	rule->methods = xstrdup(value);
	for (const char *method; (method = strsep(&value, ","));) {
		if (!*method || method[strspn(method, CAPITALS "-")])
			return fail(e, "'%s' is no method; give some such as GET,HEAD", method);
	}
	return 0;
}

static int parse_paths(struct rule *rule, char *value, struct err *e)
{
	rule->paths = xstrdup(value);
	for (const char *path; (path = strsep(&value, ","));) {
		const char *special = path + strcspn(path, "*?#");

		if (*path != '/' || (*special && strcmp(special, "*") != 0))
			return fail(e,
				    "'%s' is no path; begin it with '/', give no query, and put a "
				    "'*' only at its end",
				    path);
	}
	return 0;
}

static int parse_rate(struct rule *rule, char *value, struct err *e)
{
	static const struct {
		const char *name;
		uint64_t seconds;
	} units[] = { { "/s", 1 }, { "/m", 60 }, { "/min", 60 }, { "/h", 3600 }, { "/d", 86400 } };
	const size_t len = strcspn(value, "/");

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (strcmp(value + len, units[i].name) == 0)
			rule->rate_period_ns = units[i].seconds * NS_PER_S;
	}
	if (!rule->rate_period_ns || !parse_u64(value, len, RATE_MAX, &rule->rate) || !rule->rate)
		return fail(e, "'%s' is no rate; give 1 to %d, and then /s, /m, /h or /d", value,
			    RATE_MAX);
	return 0;
}

static int parse_count(struct rule *rule, char *value, struct err *e)
{
	if (!parse_u64(value, strlen(value), INT64_MAX, &rule->count) || !rule->count)
		return fail(e, "'%s' is no count; give a whole number from 1", value);
	return 0;
}

static int parse_at(struct rule *rule, char *value, struct err *e)
{
	rule->has_at_range = true;
	if (rule->pattern.kind != PATTERN_NAME && rule->pattern.kind != PATTERN_SUBDOMAINS)
		return fail(e, "'at=' says where a name may be; leave it out");
	return range_parse(&rule->at_range, value, e);
}

static int parse_inspect(struct rule *rule, char *value, struct err *e)
{
	rule->inspects = true;
	return *value ? fail(e, "'inspect' is followed by '%s'; it takes no value", value) : 0;
}

static int parse_option(struct rule *rule, char *word, unsigned *seen, struct err *e)
{
	static const struct {
		const char *key;
		int (*parse)(struct rule *rule, char *value, struct err *e);
	} options[] = {
		{ "method=", parse_methods }, { "path=", parse_paths },
		{ "rate=", parse_rate },      { "count=", parse_count },
		{ "at=", parse_at },	      { "inspect", parse_inspect },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		const size_t len = strlen(options[i].key);

		if (strncmp(word, options[i].key, len) != 0)
			continue;
		if (*seen & BIT(i))
			return fail(e, "'%s' is repeated; give it once", options[i].key);
		*seen |= BIT(i);
		return options[i].parse(rule, word + len, e);
	}
	return fail(e,
		    "'%s' is unknown; after the host give method=, path=, rate=, count=, at= or "
		    "inspect, and give each host its own rule",
		    word);
}

int rule_parse(struct rule *rule, const char *text, struct err *e)
{
	scoped_heap char *copy = xstrdup(text);
	char *rest;
	unsigned seen = 0;

	*rule = (struct rule){ 0 };
	if (strlen(text) > RULE_TEXT_MAX)
		return fail(e, "it is over %d bytes; split it", RULE_TEXT_MAX);
	if (pattern_parse(&rule->pattern, strtok_r(copy, BLANKS, &rest) ?: "", e) < 0)
		return -1;
	for (char *word; (word = strtok_r(NULL, BLANKS, &rest));) {
		if (parse_option(rule, word, &seen, e) < 0)
			return -1;
	}
	return 0;
}

void rule_free(struct rule *rule)
{
	free(rule->methods);
	free(rule->paths);
}

static bool ranges_are_equal(const struct range *a, const struct range *b)
{
	return a->bits == b->bits && range_contains(a, &b->base);
}

bool rules_have_same_hosts(const struct rule *a, const struct rule *b)
{
	if (a->pattern.kind != b->pattern.kind)
		return false;
	if (a->pattern.kind == PATTERN_RANGE)
		return ranges_are_equal(&a->pattern.range, &b->pattern.range);
	return strcmp(a->pattern.name, b->pattern.name) == 0;
}

bool rules_are_equal(const struct rule *a, const struct rule *b)
{
	return rules_have_same_hosts(a, b) && a->pattern.port_count == b->pattern.port_count &&
	       memcmp(a->pattern.ports, b->pattern.ports, sizeof(a->pattern.ports)) == 0 &&
	       a->inspects == b->inspects && a->has_at_range == b->has_at_range &&
	       (!a->has_at_range || ranges_are_equal(&a->at_range, &b->at_range)) &&
	       strcmp(a->methods ?: "", b->methods ?: "") == 0 &&
	       strcmp(a->paths ?: "", b->paths ?: "") == 0 && a->rate == b->rate &&
	       a->rate_period_ns == b->rate_period_ns && a->count == b->count;
}

int secret_rule_parse(struct secret_rule *rule, const char *text, struct err *e)
{
	const size_t len = strspn(text, CAPITALS "abcdefghijklmnopqrstuvwxyz0123456789_");
	const struct pattern *pattern = &rule->pattern;

	/* The text may hold the secret's value, so this error does not quote it. */
	if (text[len] != '@' || !len || len > SECRET_NAME_MAX || isdigit((unsigned char)*text))
		return fail(e, "a --secret does not begin with a variable's name and '@'; "
			       "give NAME@HOST, and put the value in the environment");
	*(char *)mempcpy(rule->name, text, len) = '\0';
	if (pattern_parse(&rule->pattern, text + len + 1, e) < 0)
		return wrap(e, "--secret '%s'", text);
	if (pattern->kind == PATTERN_PUBLIC ||
	    (pattern->kind == PATTERN_RANGE && pattern->range.bits < ADDRESS_BITS))
		return fail(e, "--secret '%s': '%s' is too many hosts; name one, or *.DOMAIN", text,
			    text + len + 1);
	return 0;
}

/* Parses the port at the end of @text, and shortens @len. Returns 1 if more comes before it. */
static int take_port(const char *text, size_t *len, uint64_t lowest, uint16_t *port, struct err *e)
{
	const char *colon = memrchr(text, ':', *len), *digits = colon ? colon + 1 : text;
	const size_t count = text + *len - digits;
	uint64_t number;

	if (!parse_u64(digits, count, UINT16_MAX, &number) || number < lowest)
		return fail(e, "'%.*s' is no port; give [[ADDRESS:]HOST_PORT:]GUEST_PORT",
			    (int)count, digits);
	*port = number;
	*len = colon ? colon - text : 0;
	return colon != NULL;
}

int publication_parse(struct publication *publication, const char *text, struct err *e)
{
	struct target *outside = &publication->outside;
	size_t len = strlen(text);
	int has_more = take_port(text, &len, 1, &publication->guest_port, e);

	outside->port = publication->guest_port;
	if (has_more > 0)
		has_more = take_port(text, &len, 0, &outside->port, e);
	if (!has_more)
		len = strlen(text = "127.0.0.1");
	if (has_more < 0 || host_parse(&outside->host, text, len, e) < 0)
		return -1;
	return outside->host.is_address ? 0 : fail(e, "'%s' is no address", outside->host.name);
}

char *publication_format(const struct publication *publication)
{
	const struct target *outside = &publication->outside;

	return xasprintf(strchr(outside->host.name, ':') ? "[%s]:%u:%u" : "%s:%u:%u",
			 outside->host.name, outside->port, publication->guest_port);
}

bool header_overrides_method(const char *name)
{
	char letters[sizeof("xhttpmethodoverride") + 1] = "";

	for (size_t len = 0; *name && len + 1 < sizeof(letters); name++) {
		if (isalpha((unsigned char)*name))
			letters[len++] = *name;
	}
	return strcasecmp(letters, "xhttpmethodoverride") == 0 ||
	       strcasecmp(letters, "xhttpmethod") == 0 ||
	       strcasecmp(letters, "xmethodoverride") == 0;
}
