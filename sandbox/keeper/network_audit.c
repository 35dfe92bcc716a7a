#include "sandbox/keeper/network_audit.h"

#include <string.h>

#include "base/json.h"
#include "proto/network_rule.h"
#include "sandbox/audit/writer.h"

#define NAMED_MAX 32 /* subjects of each class that are counted by name */
#define VARIOUS "(various)"

/* How many reports get a line each: a burst at once, and then one in each step. */
static const struct {
	uint64_t burst, step_ns;
} budgets[REPORT_CLASSES] = {
	[REPORTS_REFUSED] = { .burst = 200, .step_ns = 10 * NS_PER_S },
	[REPORTS_LOOKUP] = { .burst = 5000, .step_ns = NS_PER_S },
	[REPORTS_CONNECTION] = { .burst = 10000, .step_ns = NS_PER_S / 10 },
};

/* The members that a report may have. */
static const struct member {
	const char *name;
	json_type type;
	size_t len_max;	 /* of a string */
	bool is_subject; /* reports that agree in all of these are repeats */
	bool is_summed;
} members[] = {
	{ .name = "kind", .type = JSON_STRING, .len_max = 16, .is_subject = true },
	{ .name = "direction", .type = JSON_STRING, .len_max = 16, .is_subject = true },
	{ .name = "host", .type = JSON_STRING, .len_max = HOST_NAME_SIZE, .is_subject = true },
	{ .name = "port", .type = JSON_INTEGER, .is_subject = true },
	{ .name = "address", .type = JSON_STRING, .len_max = INET6_ADDRSTRLEN },
	{ .name = "connection", .type = JSON_STRING, .len_max = 16 },
	{ .name = "bytes_sent", .type = JSON_INTEGER, .is_summed = true },
	{ .name = "bytes_received", .type = JSON_INTEGER, .is_summed = true },
	{ .name = "duration_us", .type = JSON_INTEGER, .is_summed = true },
	{ .name = "requests", .type = JSON_INTEGER, .is_summed = true },
	{ .name = "secrets", .type = JSON_ARRAY },
	{ .name = "outcome", .type = JSON_STRING, .len_max = 16, .is_subject = true },
	{ .name = "reason", .type = JSON_STRING, .len_max = 32, .is_subject = true },
	{ .name = "error", .type = JSON_STRING, .len_max = sizeof(((struct err *)NULL)->text) },
};

static bool list_has(json_t *list, json_t *item)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		if (json_equal(json_array_get(list, i), item))
			return true;
	}
	return false;
}

static void add_secrets(json_t *names, json_t *more)
{
	for (size_t i = 0; i < json_array_size(more) && json_array_size(names) < SECRETS_MAX; i++) {
		json_t *name = json_array_get(more, i);

		if (json_is_string(name) && json_string_length(name) <= SECRET_NAME_MAX &&
		    !list_has(names, name))
			json_array_append(names, name);
	}
}

/* Returns a copy with only the members that are known, and of the right type and size. */
static json_t *sanitize(json_t *report)
{
	json_t *clean = json_object();

	for (const struct member *member = members; member < members + ARRAY_SIZE(members);
	     member++) {
		json_t *value = json_object_get(report, member->name);

		if (!value || json_typeof(value) != member->type ||
		    json_string_length(value) > member->len_max || json_integer_value(value) < 0)
			continue;
		if (member->type != JSON_ARRAY) {
			json_object_set(clean, member->name, value);
			continue;
		}
		json_object_set_new(clean, member->name, json_array());
		add_secrets(json_object_get(clean, member->name), value);
	}
	return clean;
}

static bool member_is(json_t *report, const char *name, const char *value)
{
	return strcmp(text_at(report, name), value) == 0;
}

/* Returns -1 for a report that an honest proxy never makes. */
static int classify(json_t *report)
{
	const bool is_lookup = member_is(report, "kind", "lookup");

	if (member_is(report, "kind", "open"))
		return json_object_get(report, "outcome") ? -1 : REPORTS_CONNECTION;
	if (!is_lookup && !member_is(report, "kind", "outbound") &&
	    !member_is(report, "kind", "inbound"))
		return -1;
	if (member_is(report, "outcome", "allowed"))
		return is_lookup ? REPORTS_LOOKUP : REPORTS_CONNECTION;
	if (!member_is(report, "outcome", "denied") && !member_is(report, "outcome", "failed"))
		return -1;
	/* A connection that was refused after it had opened may have carried data. */
	return json_object_get(report, "connection") ? REPORTS_CONNECTION : REPORTS_REFUSED;
}

static char *subject_of(json_t *report)
{
	json_auto_t *values = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		if (members[i].is_subject)
			json_array_append(values,
					  json_object_get(report, members[i].name) ?: json_null());
	}
	return json_dumps(values, JSON_COMPACT);
}

static void add_number(json_t *sum, const char *name, uint64_t more)
{
	const uint64_t total = min_u64((uint64_t)number_at(sum, name) + more, INT64_MAX);

	json_object_set_new(sum, name, json_integer((json_int_t)total));
}

static void add_member(json_t *sum, const struct member *member, json_t *value)
{
	json_t *earlier = json_object_get(sum, member->name);

	if (!value && (member->is_summed || member->type == JSON_ARRAY))
		return;
	if (member->is_summed)
		add_number(sum, member->name, json_integer_value(value));
	else if (member->type == JSON_ARRAY && earlier)
		add_secrets(earlier, value);
	else if (member->type == JSON_ARRAY)
		json_object_set(sum, member->name, value);
	else if ((earlier || value) && !json_equal(earlier, value))
		json_object_set_new(sum, member->name,
				    member->type == JSON_STRING ? json_string(VARIOUS) :
								  json_integer(0));
}

static void add_report(json_t *sums, const char *key, json_t *report)
{
	json_t *sum = json_object_get(sums, key);
	char now[AUDIT_TIME_SIZE];

	if (json_is_object(sum)) {
		for (size_t i = 0; i < ARRAY_SIZE(members); i++)
			add_member(sum, &members[i], json_object_get(report, members[i].name));
		add_number(sum, "count", 1);
		return;
	}
	audit_format_time(now, realtime_ns());
	json_object_update_new(report, json_pack("{si ss}", "count", 1, "first_time", now));
	json_object_set(sums, key, report);
}

static bool spend_budget(struct report_sums *sums, enum report_class class)
{
	const uint64_t now = monotonic_ns(), step_ns = budgets[class].step_ns;
	const uint64_t budget_spent_until = max_u64(sums->budget_spent_until, now) + step_ns;

	if (budget_spent_until > now + budgets[class].burst * step_ns)
		return false;
	sums->budget_spent_until = budget_spent_until;
	return true;
}

static bool write_line(const struct record *record, json_t *details)
{
	struct err ignored;

	return audit_write(record, "network", json_incref(details), &ignored) == 0;
}

void network_audit_take(struct network_audit *audit, const struct record *record, json_t *untrusted)
{
	json_auto_t *report = sanitize(untrusted);
	const int class = classify(report);

	if (class < 0)
		return;

	struct report_sums *sums = &audit->classes[class];
	if (!sums->named) {
		sums->named = json_object();
		sums->others = json_object();
	}

	scoped_heap char *subject = subject_of(report);
	const bool is_repeat = json_object_get(sums->named, subject);
	const bool is_named = is_repeat || json_object_size(sums->named) < NAMED_MAX;
	bool gets_line = false;

	if (is_named && !is_repeat) {
		json_object_set(sums->named, subject, json_null());
		gets_line = true;
	} else if (!is_repeat || class != REPORTS_REFUSED) {
		gets_line = spend_budget(sums, class);
	}
	if (gets_line && write_line(record, report))
		return;

	scoped_heap char *other = xasprintf("%s %s", text_at(report, "kind"),
					    text_at(report, "outcome"));
	add_report(is_named ? sums->named : sums->others, is_named ? subject : other, report);
}

/* A subject is forgotten after an interval without repeats. A sum stays until it can be written. */
static void flush_sums(json_t *sums, const struct record *record)
{
	const char *key;
	json_t *sum;
	void *next;

	json_object_foreach_safe(sums, next, key, sum) {
		if (json_is_null(sum))
			json_object_del(sums, key);
		else if (write_line(record, sum))
			json_object_set(sums, key, json_null());
	}
}

bool network_audit_flush(struct network_audit *audit, const struct record *record)
{
	size_t remembered = 0;

	for (struct report_sums *sums = audit->classes; sums < audit->classes + REPORT_CLASSES;
	     sums++) {
		flush_sums(sums->named, record);
		flush_sums(sums->others, record);
		remembered += json_object_size(sums->named) + json_object_size(sums->others);
	}
	return remembered;
}
