#include "sandbox/audit/trim_plan.h"

#include <string.h>
#include <xxhash.h>

#include "sandbox/audit/writer.h"

#define SHARES 64	/* in the limit */
#define USAGES_MIN 4096 /* before the first merge */

/* The bytes of a sandbox or a tenant. A sandbox's network events have their own share. */
struct usage {
	uint64_t owner;
	uint64_t tenant;   /* of a sandbox; or 0 */
	uint64_t bytes[2]; /* by whether they are network events */
};

struct span {
	const char *text;
	size_t len;
};

void audit_plan_free(struct audit_plan *plan)
{
	buffer_free(&plan->usages);
	free(plan->quotas);
}

/*
 * The text of a line's first member with this key, up to any quote. No string can hold a key, since
 * its quotes would be escaped. This is far quicker than parsing the line.
 */
static struct span find_member(const char *line, const char *key)
{
	const char *at = strstr(line, key);

	if (!at)
		return (struct span){ .text = "" };
	at += strlen(key);
	at += strspn(at, " \"");
	return (struct span){ .text = at, .len = strcspn(at, "\"") };
}

static bool span_is(struct span span, const char *text)
{
	return span.len == strlen(text) && memcmp(span.text, text, span.len) == 0;
}

static bool is_network_event(const char *line)
{
	return span_is(find_member(line, "\"event\":"), "network");
}

static uint64_t sandbox_of(const struct audit_plan *plan, const char *line)
{
	const struct span sandbox = find_member(line, "\"sandbox\":");
	const uint64_t hash = XXH64(sandbox.text, sandbox.len, plan->seed);

	if (!span_is(sandbox, AUDIT_BUILD_ID))
		return hash;

	const struct span build = find_member(line, "\"build\":");
	return XXH64(build.text, build.len, hash);
}

/* For both a usage and a quota, which begin with their owner. */
static int compare_owners(const void *a, const void *b)
{
	const uint64_t *first = a, *second = b;

	return (*first > *second) - (*first < *second);
}

static struct usage *usages_in(const struct buffer *buffer, size_t *count)
{
	*count = buffer->len / sizeof(struct usage);
	return (struct usage *)buffer->bytes;
}

/* Leaves one usage for each owner, in order, and returns how many there are. */
static size_t merge_usages(struct buffer *buffer)
{
	size_t count, merged = 0;
	struct usage *all = usages_in(buffer, &count);

	if (count)
		qsort(all, count, sizeof(*all), compare_owners);
	for (size_t i = 0; i < count; i++) {
		if (!merged || all[merged - 1].owner != all[i].owner) {
			all[merged++] = all[i];
			continue;
		}

		struct usage *sum = &all[merged - 1];
		sum->tenant = max_u64(sum->tenant, all[i].tenant);
		sum->bytes[0] += all[i].bytes[0];
		sum->bytes[1] += all[i].bytes[1];
	}
	buffer->len = merged * sizeof(*all);
	return merged;
}

/*
 * A trail can have a million sandboxes, for which an array takes far less memory than a table. Any
 * line that names a sandbox's tenant does so for all its lines, since its keeper's lines name none.
 */
void audit_plan_count(struct audit_plan *plan, const char *line, size_t len)
{
	const struct span tenant = find_member(line, "\"tenant\":");
	struct usage usage = { .owner = sandbox_of(plan, line) };

	if (tenant.len)
		usage.tenant = XXH64(tenant.text, tenant.len, ~plan->seed);
	usage.bytes[is_network_event(line)] = len;
	buffer_append(&plan->usages, &usage, sizeof(usage));
	if (plan->usages.len / sizeof(usage) >= USAGES_MIN + 2 * plan->merged_count)
		plan->merged_count = merge_usages(&plan->usages);
}

static uint64_t excess(uint64_t bytes, uint64_t cap)
{
	return bytes - min_u64(bytes, cap);
}

/* How many bytes are left if no owner keeps more than @cap. */
static uint64_t bytes_within(const struct buffer *usages, uint64_t cap)
{
	size_t count;
	const struct usage *all = usages_in(usages, &count);
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += min_u64(all[i].bytes[0], cap) + min_u64(all[i].bytes[1], cap);
	return sum;
}

/* The highest cap that leaves at most @target, but not below @share. */
static uint64_t find_cap(const struct buffer *usages, uint64_t share, uint64_t target)
{
	uint64_t low = share, high = bytes_within(usages, UINT64_MAX);

	while (low < high) {
		const uint64_t middle = high - (high - low) / 2;

		if (bytes_within(usages, middle) <= target)
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

static void add_quotas(struct buffer *quotas, enum quota_scope scope, const struct buffer *usages,
		       uint64_t cap)
{
	size_t count;
	const struct usage *all = usages_in(usages, &count);

	for (size_t i = 0; i < count; i++) {
		for (size_t is_network = 0; is_network < 2; is_network++) {
			const struct drop_quota quota = {
				.owner = all[i].owner + is_network,
				.scope = scope,
				.bytes_left = excess(all[i].bytes[is_network], cap)
			};

			if (quota.bytes_left)
				buffer_append(quotas, &quota, sizeof(quota));
		}
	}
}

/* Sandboxes without a tenant count as one more tenant. */
static void add_up_tenants(const struct buffer *sandboxes, uint64_t cap, struct buffer *tenants)
{
	size_t count;
	const struct usage *all = usages_in(sandboxes, &count);

	for (size_t i = 0; i < count; i++) {
		const struct usage usage = {
			.owner = all[i].tenant,
			.bytes = { min_u64(all[i].bytes[0], cap) + min_u64(all[i].bytes[1], cap) },
		};

		buffer_append(tenants, &usage, sizeof(usage));
	}
	merge_usages(tenants);
}

/* The later steps free little, so that a flood which sets off a trim costs the others little. */
void audit_plan_finish(struct audit_plan *plan, uint64_t max_bytes, bool is_short_of_space)
{
	const uint64_t share = max_bytes / SHARES, later_target = max_bytes / 10 * 9;
	scoped_buffer tenants = { 0 };
	struct buffer quotas = { 0 };

	plan->merged_count = merge_usages(&plan->usages);

	const uint64_t cap = find_cap(&plan->usages, share,
				      is_short_of_space ? 0 : max_bytes / 4 * 3);
	add_quotas(&quotas, QUOTA_OF_SANDBOX, &plan->usages, cap);
	add_up_tenants(&plan->usages, cap, &tenants);

	const uint64_t tenant_cap = find_cap(&tenants, share, later_target);
	add_quotas(&quotas, QUOTA_OF_TENANT, &tenants, tenant_cap);

	const struct drop_quota last = { .owner = UINT64_MAX,
					 .scope = QUOTA_OF_ALL,
					 .bytes_left = excess(bytes_within(&tenants, tenant_cap),
							      later_target) };
	buffer_append(&quotas, &last, sizeof(last));
	plan->quotas = (struct drop_quota *)quotas.bytes;
	plan->quota_count = quotas.len / sizeof(last);
	qsort(plan->quotas, plan->quota_count, sizeof(last), compare_owners);
}

struct drop_quota *audit_plan_drop(struct audit_plan *plan, const char *line, size_t len)
{
	const uint64_t sandbox = sandbox_of(plan, line);
	const struct usage *usage = NULL;

	if (plan->merged_count)
		usage = bsearch(&sandbox, plan->usages.bytes, plan->merged_count, sizeof(*usage),
				compare_owners);

	const uint64_t owners[] = { sandbox + is_network_event(line),
				    usage ? usage->tenant : UINT64_MAX, UINT64_MAX };
	for (size_t i = 0; i < ARRAY_SIZE(owners); i++) {
		struct drop_quota *quota = bsearch(&owners[i], plan->quotas, plan->quota_count,
						   sizeof(*quota), compare_owners);

		if (quota && quota->bytes_left) {
			quota->bytes_left = excess(quota->bytes_left, len);
			return quota;
		}
	}
	return NULL;
}

bool audit_plan_is_done(const struct audit_plan *plan)
{
	for (size_t i = 0; i < plan->quota_count; i++) {
		if (plan->quotas[i].bytes_left)
			return false;
	}
	return true;
}
