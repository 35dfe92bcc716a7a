#include "egress/policy.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/percent.h"
#include "proto/egress.h"

#define DECODINGS_MAX 3
#define NO_MATCH (-1)

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_rule(entry, policy)                            \
	for (const struct policy_rule *entry = (policy)->rules; \
	     entry != (policy)->rules + (policy)->rule_count; entry++)
/* NOLINTEND(bugprone-macro-parentheses) */

void policy_clear(struct policy *policy)
{
	while (policy->rule_count)
		rule_free(&policy->rules[--policy->rule_count].rule);
	free(policy->rules);
	policy->rules = NULL;
	policy->publication_count = 0;
	buffer_free(&policy->denied);
	buffer_free(&policy->excepted);
}

static struct usage_counter *find_counter(struct usage_counters *usage_counters, uint64_t key)
{
	for (size_t i = 0; i < USAGE_COUNTERS_MAX; i++) {
		if (usage_counters->tallies[i].rule == key)
			return &usage_counters->tallies[i];
	}
	return NULL;
}

/* A rule that stays keeps its count. There are as many tallies as there can be rules. */
static void assign_tallies(struct policy *policy, const uint64_t *keys)
{
	for (struct usage_counter *tally = policy->usage_counters->tallies;
	     tally < policy->usage_counters->tallies + USAGE_COUNTERS_MAX; tally++) {
		size_t i = tally->rule ? 0 : policy->rule_count;

		while (i < policy->rule_count && keys[i] != tally->rule)
			i++;
		if (i == policy->rule_count ||
		    find_counter(policy->usage_counters, tally->rule) != tally)
			*tally = (struct usage_counter){ 0 };
	}
	for (size_t i = 0; i < policy->rule_count; i++) {
		struct policy_rule *entry = &policy->rules[i];

		if (!rule_has_limits(&entry->rule))
			continue;
		entry->tally = find_counter(policy->usage_counters, keys[i]) ?:
				       find_counter(policy->usage_counters, 0);
		entry->tally->rule = keys[i];
	}
}

static int load_rules(struct policy *policy, json_t *strings, struct err *e)
{
	const size_t count = min_u64(json_array_size(strings), RULES_MAX);
	uint64_t keys[RULES_MAX] = { 0 };

	policy->rules = xzalloc(count * sizeof(*policy->rules));
	for (size_t i = 0; i < count; i++) {
		const char *text = json_string_value(json_array_get(strings, i)) ?: "";

		keys[i] = XXH64(text, strlen(text), 0) ?: 1;
		if (rule_parse(&policy->rules[policy->rule_count++].rule, text, e) < 0)
			return wrap(e, "the rule '%.200s'", text);
	}
	assign_tallies(policy, keys);
	return 0;
}

static int load_patterns(struct buffer *patterns, json_t *strings, struct err *e)
{
	for (size_t i = 0; i < min_u64(json_array_size(strings), RULES_MAX); i++) {
		struct pattern pattern;

		if (pattern_parse(&pattern, json_string_value(json_array_get(strings, i)) ?: "",
				  e) < 0)
			return -1;
		buffer_append(patterns, &pattern, sizeof(pattern));
	}
	return 0;
}

int policy_load(struct policy *policy, json_t *network, struct err *e)
{
	json_t *published = json_object_get(network, "publish");
	int result;

	policy_clear(policy);
	policy->connections_max = json_integer_value(json_object_get(network, "max_connections")) ?:
					  EGRESS_CONNECTIONS_USUAL;
	policy->bytes_per_s = json_integer_value(json_object_get(network, "bytes_per_s"));
	policy->traffic_max = json_integer_value(json_object_get(network, "max_traffic"));
	result = load_rules(policy, json_object_get(network, "allow"), e);
	if (!result)
		result = load_patterns(&policy->denied, json_object_get(network, "deny"), e) ?:
				 load_patterns(&policy->excepted,
					       json_object_get(network, "except"), e);
	for (size_t i = 0; !result && i < min_u64(json_array_size(published), PUBLICATIONS_MAX);
	     i++)
		result = publication_parse(&policy->publications[policy->publication_count++],
					   json_string_value(json_array_get(published, i)) ?: "",
					   e);
	if (result < 0)
		policy_clear(policy);
	return result;
}

static struct restriction restriction_of(const struct policy *policy, const struct address *address)
{
	const struct address reached = address_reached(address);

	/* A range of the host's own network is not meant to include the host. */
	if (!address_is_loopback(address) && policy->is_own(&reached))
		return (struct restriction){ .kind = "an address of the host",
					     .bits = ADDRESS_BITS };
	return address_restriction(address);
}

/* A wider range, such as 0.0.0.0/0, holds a restricted address but does not name it. */
static bool names(const struct range *range, const struct address *address,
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
		return pattern->range.bits >= search->restriction.bits ?
			       1 + (int)pattern->range.bits :
			       NO_MATCH;
	default:
		return search->restriction.kind ? NO_MATCH : 0;
	}
}

static struct search search_rules(const struct policy *policy, const struct target *target)
{
	struct search search = { .target = target, .best = NO_MATCH };

	if (target->host.is_address)
		search.restriction = restriction_of(policy, &target->host.address);
	for_each_rule(entry, policy)
	{
		const int rank = rank_of(&entry->rule, &search);

		search.best = rank > search.best ? rank : search.best;
	}
	return search;
}

static bool applies(const struct rule *rule, const struct search *search)
{
	return search->best != NO_MATCH && rank_of(rule, search) == search->best;
}

static bool is_excepted(const struct policy *policy, const struct target *target)
{
	for (size_t at = 0; at < policy->excepted.len; at += sizeof(struct pattern)) {
		const struct pattern *pattern = (const void *)(policy->excepted.bytes + at);

		if (pattern_matches(pattern, target))
			return true;
	}
	return false;
}

/* A lookup has no port, and is denied only where all ports are. */
static bool is_denied(const struct policy *policy, const struct target *target)
{
	for (size_t at = 0; at < policy->denied.len; at += sizeof(struct pattern)) {
		const struct pattern *pattern = (const void *)(policy->denied.bytes + at);

		if ((target->port || !pattern->port_count) && pattern_matches(pattern, target))
			return true;
	}
	return false;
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
	for_each_rule(entry, policy)
	{
		if (applies(&entry->rule, &search)) {
			grant->has_limits &= rule_has_limits(&entry->rule);
			grant->inspects |= entry->rule.inspects;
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
	for_each_rule(entry, policy)
	{
		const struct rule *rule = &entry->rule;

		if (rule->has_place && applies(rule, &search) &&
		    names(&rule->place, address, restriction))
			return 0;
		/* A name must not be a way round the limits of its address. */
		if (rule->pattern.kind == PATTERN_RANGE && !rule_has_limits(rule) &&
		    pattern_has_port(&rule->pattern, target->port) &&
		    names(&rule->pattern.range, address, restriction))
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

/* A '*' ends an item that only has to begin the text. */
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

/* Whether any server might take it to lead out of the folder that it begins in. */
static bool may_climb(const char *path, size_t len)
{
	scoped_heap char *plain = xasprintf("%.*s", (int)len, path);

	for (int round = 0; percent_decode(plain); round++) {
		if (round == DECODINGS_MAX)
			return true;
	}
	for (const char *at = plain; (at = strstr(at, "..")); at++) {
		if ((at == plain || at[-1] == '/' || at[-1] == '\\') &&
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

static bool fits(const struct rule *rule, const struct request_line *request)
{
	const size_t len = strcspn(request->path, "?");

	if (rule->methods &&
	    (request->overrides_method ||
	     !list_has(rule->methods, method_of(request), strlen(method_of(request)))))
		return false;
	return !rule->paths ||
	       (list_has(rule->paths, request->path, len) && !may_climb(request->path, len));
}

/* A whole period's requests may come at once. */
static int spend(const struct policy_rule *entry, struct refusal *refusal)
{
	const struct rule *rule = &entry->rule;
	struct usage_counter *tally = entry->tally;
	const uint64_t now = realtime_ns(), period = rule->rate_period_ns;

	if (rule->count && tally->requests >= rule->count)
		return deny(refusal, "count",
			    "its rule's %" PRIu64 " requests are used up; raise its count=",
			    rule->count);
	if (rule->rate) {
		const uint64_t step = period / rule->rate;

		/* The upper bound is for a clock that has been set back. */
		tally->rested_at = min_u64(max_u64(tally->rested_at, now), now + period);
		if (tally->rested_at + step > now + period)
			return deny(refusal, "rate",
				    "requests come faster than its rule allows; raise its rate=");
		tally->rested_at += step;
	}
	tally->requests++;
	return 0;
}

int policy_check_request(const struct policy *policy, const struct target *target,
			 const struct request_line *request, bool is_new, struct refusal *refusal)
{
	const struct search search = search_rules(policy, target);
	struct refusal spent = { .outcome = NOT_REFUSED };

	for_each_rule(entry, policy)
	{
		if (applies(&entry->rule, &search) && fits(&entry->rule, request) &&
		    (!is_new || !entry->tally || spend(entry, &spent) == 0))
			return 0;
	}
	*refusal = spent;
	if (spent.outcome)
		return -1;
	return deny(refusal, "request",
		    "no rule allows %s %.*s; add it to a rule's method= and path=",
		    method_of(request), (int)min_u64(strcspn(request->path, "?"), 200),
		    request->path);
}

int policy_check_traffic(const struct policy *policy, struct refusal *refusal)
{
	if (!policy->traffic_max || policy->usage_counters->traffic < policy->traffic_max)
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
