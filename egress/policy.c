#include "egress/policy.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/net/percent.h"
#include "proto/egress.h"

#define DECODINGS_MAX 3
#define NO_MATCH (-1)

static void policy_clear(struct policy *policy)
{
	while (policy->rule_count)
		rule_free(&policy->rules[--policy->rule_count].rule);
	free(policy->rules);
	policy->rules = NULL;
	policy->publication_count = 0;
	buffer_free(&policy->denied);
	buffer_free(&policy->excepted);
}

static struct usage_counter *find_counter(struct usage_counters *usage, uint64_t key)
{
	for (size_t i = 0; i < USAGE_COUNTERS_MAX; i++) {
		if (usage->counters[i].rule_hash == key)
			return &usage->counters[i];
	}
	return NULL;
}

/* An unchanged rule keeps its counter. There are as many counters as there can be rules. */
static void assign_counters(struct policy *policy, const uint64_t *keys)
{
	struct usage_counters *usage = policy->usage;

	for (size_t slot = 0; slot < USAGE_COUNTERS_MAX; slot++) {
		struct usage_counter *counter = &usage->counters[slot];
		size_t i = counter->rule_hash ? 0 : policy->rule_count;

		while (i < policy->rule_count && keys[i] != counter->rule_hash)
			i++;
		if (i == policy->rule_count || find_counter(usage, counter->rule_hash) != counter)
			*counter = (struct usage_counter){ 0 };
	}
	for (size_t i = 0; i < policy->rule_count; i++) {
		struct policy_rule *entry = &policy->rules[i];

		if (!rule_has_limits(&entry->rule))
			continue;
		entry->counter = find_counter(usage, keys[i]) ?: find_counter(usage, 0);
		entry->counter->rule_hash = keys[i];
	}
}

static int load_rules(struct policy *policy, json_t *strings, struct err *e)
{
	const size_t count = min_u64(json_array_size(strings), RULES_MAX);
	uint64_t keys[RULES_MAX] = { 0 };

	policy->rules = xzalloc(count * sizeof(*policy->rules));
	for (size_t i = 0; i < count; i++) {
		const char *text = text_in(strings, i);

		keys[i] = XXH64(text, strlen(text), 0) ?: 1;
		if (rule_parse(&policy->rules[policy->rule_count++].rule, text, e) < 0)
			return wrap(e, "the rule '%.200s'", text);
	}
	assign_counters(policy, keys);
	return 0;
}

static int load_patterns(struct buffer *patterns, json_t *strings, struct err *e)
{
	for (size_t i = 0; i < min_u64(json_array_size(strings), RULES_MAX); i++) {
		struct pattern pattern;

		if (pattern_parse(&pattern, text_in(strings, i), e) < 0)
			return -1;
		buffer_append(patterns, &pattern, sizeof(pattern));
	}
	return 0;
}

static int load_publications(struct policy *policy, json_t *strings, struct err *e)
{
	for (size_t i = 0; i < min_u64(json_array_size(strings), PUBLICATIONS_MAX); i++) {
		if (publication_parse(&policy->publications[i], text_in(strings, i), e) < 0)
			return -1;
		policy->publication_count++;
	}
	return 0;
}

int policy_load(struct policy *policy, json_t *network, struct err *e)
{
	policy_clear(policy);
	policy->connections_max = number_at(network, "max_connections") ?:
									  EGRESS_CONNECTIONS_DEFAULT;
	policy->bytes_per_s = number_at(network, "bytes_per_s");
	policy->traffic_max = number_at(network, "max_traffic");
	if (load_rules(policy, json_object_get(network, "allow"), e) < 0 ||
	    load_patterns(&policy->denied, json_object_get(network, "deny"), e) < 0 ||
	    load_patterns(&policy->excepted, json_object_get(network, "except"), e) < 0 ||
	    load_publications(policy, json_object_get(network, "publish"), e) < 0) {
		policy_clear(policy);
		return -1;
	}
	return 0;
}

static struct restriction restriction_of(const struct policy *policy, const struct address *address)
{
	const struct address reached = address_reached(address);

	/* A rule for the host's subnet is not meant to include the host itself. */
	if (!address_is_loopback(address) && policy->is_host_address(&reached))
		return (struct restriction){ .kind = "an address of the host",
					     .bits = ADDRESS_BITS };
	return address_restriction(address);
}

/* A wider range, such as 0.0.0.0/0, contains a restricted address but does not permit it. */
static bool range_permits(const struct range *range, const struct address *address,
			  struct restriction restriction)
{
	return range_contains(range, address) && range->bits >= restriction.bits;
}

struct search {
	const struct target *target;
	struct restriction restriction;
	int best; /* the rank of the narrowest rules */
};

static int rank_of(const struct rule *rule, const struct search *search)
{
	const struct pattern *pattern = &rule->pattern;

	if (!pattern_matches(pattern, search->target))
		return NO_MATCH;
	switch (pattern->kind) {
	case PATTERN_SUBDOMAINS:
		return (int)strlen(pattern->name);
	case PATTERN_NAME:
		return HOST_NAME_SIZE;
	case PATTERN_RANGE:
		if (pattern->range.bits < search->restriction.bits)
			return NO_MATCH;
		return 1 + (int)pattern->range.bits;
	default:
		return search->restriction.kind ? NO_MATCH : 0;
	}
}

static struct search search_rules(const struct policy *policy, const struct target *target)
{
	struct search search = { .target = target, .best = NO_MATCH };

	if (target->host.is_address)
		search.restriction = restriction_of(policy, &target->host.address);
	for (size_t i = 0; i < policy->rule_count; i++) {
		const int rank = rank_of(&policy->rules[i].rule, &search);

		search.best = rank > search.best ? rank : search.best;
	}
	return search;
}

static bool applies(const struct rule *rule, const struct search *search)
{
	return search->best != NO_MATCH && rank_of(rule, search) == search->best;
}

/* With @needs_all_ports, a pattern that names ports does not count. */
static bool any_matches(const struct buffer *patterns, const struct target *target,
			bool needs_all_ports)
{
	for (size_t at = 0; at < patterns->len; at += sizeof(struct pattern)) {
		const struct pattern *pattern = (const void *)(patterns->bytes + at);

		if (!(needs_all_ports && pattern->port_count) && pattern_matches(pattern, target))
			return true;
	}
	return false;
}

static bool is_excepted(const struct policy *policy, const struct target *target)
{
	return any_matches(&policy->excepted, target, false);
}

/* A lookup has no port, and is denied only where all ports are. */
static bool is_denied(const struct policy *policy, const struct target *target)
{
	return any_matches(&policy->denied, target, !target->port);
}

static int check_denials(const struct policy *policy, const struct target *target,
			 struct refusal *refusal)
{
	struct target reached = *target;

	if (target->host.is_address)
		reached.host.address = address_reached(&target->host.address);
	if ((!is_denied(policy, target) && !is_denied(policy, &reached)) ||
	    is_excepted(policy, target))
		return 0;
	return deny(refusal, "no-rule", "the sandbox's own settings deny it; add it to allowOut");
}

int policy_grant(const struct policy *policy, const struct target *target, struct grant *grant,
		 struct refusal *refusal)
{
	const struct search search = search_rules(policy, target);
	char buffer[TARGET_TEXT_SIZE];
	const char *text = target_format(target, buffer), *quote = *text == '[' ? "'" : "";

	if (search.best == NO_MATCH && search.restriction.kind)
		return deny(refusal, "address", "it is %s; permit it with --allow %s%s%s",
			    search.restriction.kind, quote, text, quote);
	if (search.best == NO_MATCH)
		return deny(refusal, "no-rule", "no rule allows it; permit it with --allow %s%s%s",
			    quote, text, quote);
	if (check_denials(policy, target, refusal) < 0)
		return -1;
	*grant = (struct grant){ .has_own_rule = !target->host.is_address && search.best > 0,
				 .is_by_name = !target->host.is_address &&
					       (search.best > 0 || is_excepted(policy, target)),
				 .has_limits = true };
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct rule *rule = &policy->rules[i].rule;

		if (applies(rule, &search)) {
			grant->has_limits &= rule_has_limits(rule);
			grant->inspects |= rule->inspects;
		}
	}
	return 0;
}

int policy_check_address(const struct policy *policy, const struct target *target,
			 const struct address *address, struct refusal *refusal)
{
	const struct restriction restriction = restriction_of(policy, address);
	const struct search search = search_rules(policy, target);
	const struct target by_address = { .host = { .is_address = true, .address = *address },
					   .port = target->port };
	char text[INET6_ADDRSTRLEN], target_text[TARGET_TEXT_SIZE];

	if (!is_excepted(policy, target) && check_denials(policy, &by_address, refusal) < 0)
		return -1;
	if (!restriction.kind)
		return 0;
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct rule *rule = &policy->rules[i].rule;

		if (rule->has_at_range && applies(rule, &search) &&
		    range_permits(&rule->at_range, address, restriction))
			return 0;
		/* A name must not bypass the limits on its address. */
		if (rule->pattern.kind == PATTERN_RANGE && !rule_has_limits(rule) &&
		    pattern_has_port(&rule->pattern, target->port) &&
		    range_permits(&rule->pattern.range, address, restriction))
			return 0;
	}
	address_format(address, text);
	if (search.best > 0) /* a second rule would lift the first one's limits */
		return deny(refusal, "address",
			    "it is at %s, %s; permit that by adding at=%s to its rule", text,
			    restriction.kind, text);
	return deny(refusal, "address", "it is at %s, %s; permit that with --allow '%s at=%s'",
		    text, restriction.kind, target_format(target, target_text), text);
}

/* An item that ends in '*' matches as a prefix. */
static bool list_has(const char *list, const char *text, size_t len)
{
	for (const char *end; *list; list = end + (*end == ',')) {
		end = strchrnul(list, ',');

		const bool is_prefix = end[-1] == '*';
		const size_t fixed = end - list - is_prefix;
		if ((is_prefix ? len >= fixed : len == fixed) && memcmp(list, text, fixed) == 0)
			return true;
	}
	return false;
}

/* Whether some server might find a ".." component in @path, after any decoding. */
static bool may_traverse(const char *path, size_t len)
{
	scoped_heap char *decoded = xasprintf("%.*s", (int)len, path);

	for (int round = 0; percent_decode(decoded); round++) {
		if (round == DECODINGS_MAX)
			return true;
	}
	for (const char *at = decoded; (at = strstr(at, "..")); at++) {
		if ((at == decoded || at[-1] == '/' || at[-1] == '\\') &&
		    !isalnum((unsigned char)at[2]))
			return true;
	}
	return false;
}

/* A WebSocket begins as a GET, and can then write. */
static const char *method_of(const struct request_line *request)
{
	return request->offers_websocket ? "WEBSOCKET" : request->method;
}

static bool allows_request(const struct rule *rule, const struct request_line *request)
{
	const size_t len = strcspn(request->path, "?");

	if (rule->methods &&
	    (request->overrides_method ||
	     !list_has(rule->methods, method_of(request), strlen(method_of(request)))))
		return false;
	return !rule->paths ||
	       (list_has(rule->paths, request->path, len) && !may_traverse(request->path, len));
}

/* The rate limit allows a burst of a whole period's requests. */
static int count_request(const struct policy_rule *entry, struct refusal *refusal)
{
	const struct rule *rule = &entry->rule;
	struct usage_counter *counter = entry->counter;
	const uint64_t now = realtime_ns(), period = rule->rate_period_ns;

	if (rule->count && counter->requests >= rule->count)
		return deny(refusal, "count",
			    "its rule's %" PRIu64 " requests are used up; raise its count=",
			    rule->count);
	if (rule->rate) {
		const uint64_t step = period / rule->rate;

		/* The upper bound is for a clock that has been set back. */
		counter->rate_paid_until = min_u64(max_u64(counter->rate_paid_until, now),
						   now + period);
		if (counter->rate_paid_until + step > now + period)
			return deny(refusal, "rate",
				    "requests come faster than its rule allows; raise its rate=");
		counter->rate_paid_until += step;
	}
	counter->requests++;
	return 0;
}

int policy_check_request(const struct policy *policy, const struct target *target,
			 const struct request_line *request, bool is_new, struct refusal *refusal)
{
	const struct search search = search_rules(policy, target);
	struct refusal over_limit = { .outcome = NOT_REFUSED };

	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct policy_rule *entry = &policy->rules[i];

		if (applies(&entry->rule, &search) && allows_request(&entry->rule, request) &&
		    (!is_new || !entry->counter || count_request(entry, &over_limit) == 0))
			return 0;
	}
	*refusal = over_limit;
	if (over_limit.outcome)
		return -1;
	return deny(refusal, "request",
		    "no rule allows %s %.*s; add it to a rule's method= and path=",
		    method_of(request), (int)min_u64(strcspn(request->path, "?"), 200),
		    request->path);
}

int policy_check_traffic(const struct policy *policy, struct refusal *refusal)
{
	if (!policy->traffic_max || policy->usage->traffic < policy->traffic_max)
		return 0;
	return deny(refusal, "max-traffic",
		    "the sandbox has moved its %" PRIu64 " bytes; raise --max-traffic",
		    policy->traffic_max);
}

const struct publication *policy_find_publication(const struct policy *policy, uint32_t host_port)
{
	for (size_t i = 0; i < policy->publication_count; i++) {
		if (policy->publications[i].outside.port == host_port)
			return &policy->publications[i];
	}
	return NULL;
}
