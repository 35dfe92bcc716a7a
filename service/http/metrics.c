#include "service/http/metrics.h"

#include <inttypes.h>

#include "service/core/warm_pool.h"
#include "service/http/server.h"

static const uint64_t bounds_us[] = {
	1000, 5000, 25000, 100000, 500000, 2500000, 10000000, 60000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *requests, *events; /* counts by their labels */
static struct buffer routes;

struct timings {
	const char *route;
	uint64_t within[ARRAY_SIZE(bounds_us)], count, sum_us;
};

static void count(json_t **counts, const char *labels)
{
	*counts = *counts ?: json_object();
	json_object_set_new(*counts, labels, json_integer(number_at(*counts, labels) + 1));
}

static struct timings *timings_of(const char *route)
{
	for (size_t at = 0;; at += sizeof(struct timings)) {
		if (at == routes.len)
			buffer_append(&routes, &(struct timings){ .route = route },
				      sizeof(struct timings));

		struct timings *timings = (struct timings *)(routes.bytes + at);
		if (strcmp(timings->route, route) == 0)
			return timings;
	}
}

void metrics_count_request(const char *route, int status, uint64_t us)
{
	scoped_heap char *labels = xasprintf("route=\"%s\",status=\"%d\"", route, status);

	scoped_lock(&lock);
	count(&requests, labels);

	struct timings *timings = timings_of(route);
	timings->count++;
	timings->sum_us += us;
	for (size_t i = 0; i < ARRAY_SIZE(bounds_us); i++)
		timings->within[i] += us <= bounds_us[i];
}

void metrics_count_event(const char *event)
{
	scoped_lock(&lock);
	count(&events, event);
}

static void introduce(struct buffer *to, const char *name, const char *type, const char *help)
{
	buffer_printf(to, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* The keys are the values of @label; or if that is NULL, all the labels. */
static void print_family(struct buffer *to, const char *name, const char *type, const char *help,
			 const char *label, json_t *values)
{
	const char *key;
	json_t *value;

	introduce(to, name, type, help);
	json_object_foreach(values, key, value) {
		if (label)
			buffer_printf(to, "%s{%s=\"%s\"}", name, label, key);
		else
			buffer_printf(to, "%s{%s}", name, key);
		buffer_printf(to, " %lld\n", json_integer_value(value));
	}
}

static void print_stats(struct buffer *to, const char *name, const char *help, uint64_t value)
{
	introduce(to, name, "gauge", help);
	buffer_printf(to, "%s %" PRIu64 "\n", name, value);
}

static void print_timings(struct buffer *to)
{
	const char *name = "wick_request_seconds";

	introduce(to, name, "histogram", "From a request's first line to its answer's end.");
	for (size_t at = 0; at < routes.len; at += sizeof(struct timings)) {
		const struct timings *timings = (struct timings *)(routes.bytes + at);
		const char *route = timings->route;

		for (size_t i = 0; i < ARRAY_SIZE(bounds_us); i++)
			buffer_printf(to, "%s_bucket{route=\"%s\",le=\"%g\"} %" PRIu64 "\n", name,
				      route, (double)bounds_us[i] / 1e6, timings->within[i]);
		buffer_printf(to, "%s_bucket{route=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, route,
			      timings->count);
		buffer_printf(to, "%s_sum{route=\"%s\"} %.6f\n", name, route,
			      (double)timings->sum_us / 1e6);
		buffer_printf(to, "%s_count{route=\"%s\"} %" PRIu64 "\n", name, route,
			      timings->count);
	}
}

static bool count_state(struct instance *inst, void *states)
{
	count(states, inst->state.is_paused ? "paused" :
		      inst->state.is_awake  ? "running" :
					      "hibernated");
	return false;
}

void metrics_print_requests(struct buffer *to)
{
	print_stats(to, "wick_requests_open", "Requests and streams under way.", http_calls_open());

	scoped_lock(&lock);
	print_family(to, "wick_requests_total", "counter", "Requests that have ended.", NULL,
		     requests);
	print_timings(to);
}

static void print_warm(struct buffer *to, json_t *warm)
{
	print_family(to, "wick_pool_sandboxes", "gauge", "Those that wait warm.", "template", warm);
}

void metrics_print_nodes(struct buffer *to, json_t *states, json_t *warm)
{
	print_warm(to, warm);
	print_family(to, "wick_nodes", "gauge", "The fleet's nodes.", "state", states);
}

void metrics_print(struct buffer *to)
{
	json_auto_t *states = json_pack("{si si si}", "running", 0, "hibernated", 0, "paused", 0);
	json_auto_t *warm = pools_count();
	scoped_instances none = instances_select(count_state, &states);

	print_family(to, "wick_sandboxes", "gauge", "The tenants' sandboxes.", "state", states);
	print_warm(to, warm);
	print_stats(to, "wick_memory_bytes", "What running guests may take.",
		    capacity_used_mib() * MiB);
	print_stats(to, "wick_memory_limit_bytes", "The most that is admitted.",
		    capacity_mib() * MiB);
	metrics_print_requests(to);

	scoped_lock(&lock);
	print_family(to, "wick_sandbox_events_total", "counter", "Changes of state.", "event",
		     events);
}
