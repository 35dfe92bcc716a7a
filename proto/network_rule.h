/* Parses the values of --allow, --secret and --publish. docs/network.md gives their syntax. */
#pragma once

#include "proto/host_pattern.h"
#include "proto/network_usage.h"

#define RULES_MAX USAGE_COUNTERS_MAX
#define RULE_TEXT_MAX 4095
#define SECRETS_MAX 64
#define SECRET_NAME_MAX 127
#define SECRET_VALUE_MIN 4
#define SECRET_VALUE_MAX 16384
#define PUBLICATIONS_MAX 64

/* The guest sees this in place of a secret. Templates' processes keep it, so it never changes. */
#define PLACEHOLDER_FORMAT "wick-secret-%s-placeholder"

struct rule {
	struct pattern pattern;
	bool inspects;
	bool has_at_range;
	struct range at_range; /* at=: the non-public addresses that the name may have */

	/* These limit HTTP requests. The lists are comma-separated. */
	char *methods, *paths;
	uint64_t rate, rate_period_ns, count;
};

/* An error quotes the part that is wrong. Free the rule whatever the result. */
must_check int rule_parse(struct rule *rule, const char *text, struct err *e);
void rule_free(struct rule *rule);

/* Whether the rules name the same hosts, whatever their ports and options. */
bool rules_have_same_hosts(const struct rule *a, const struct rule *b);
/* Whether the rules differ only in spelling. */
bool rules_are_equal(const struct rule *a, const struct rule *b);

static inline bool rule_has_limits(const struct rule *rule)
{
	return rule->methods || rule->paths || rule->rate || rule->count;
}

/* Matches X-HTTP-Method-Override and its like, with any punctuation, which CGI normalizes. */
bool header_overrides_method(const char *name);

struct secret_rule {
	char name[SECRET_NAME_MAX + 1];
	struct pattern pattern;
};

must_check int secret_rule_parse(struct secret_rule *rule, const char *text, struct err *e);

/* A published port. */
struct publication {
	struct target outside; /* with port 0 until one has been chosen */
	uint16_t guest_port;
};

must_check int publication_parse(struct publication *publication, const char *text, struct err *e);
char *publication_format(const struct publication *publication);
