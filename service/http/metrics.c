#include "service/http/metrics.h"

static const uint64_t bounds_us[] = {
	1000, 5000, 25000, 100000, 500000, 2500000, 10000000, 60000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *requests; /* counts by their labels */
static struct buffer routes;

struct timings {
	const char *route;
	uint64_t within[ARRAY_SIZE(bounds_us)], count, sum_us;
};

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
	requests = requests ?: json_object();
	counter_add(requests, labels, 1);

	struct timings *timings = timings_of(route);
	timings->count++;
	timings->sum_us += us;
	for (size_t i = 0; i < ARRAY_SIZE(bounds_us); i++)
		timings->within[i] += us <= bounds_us[i];
}

static void print_header(struct buffer *to, const char *name, const char *type, const char *help)
{
	buffer_printf(to, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metrics_print_family(struct buffer *to, const char *name, const char *type, const char *help,
			  const char *label, json_t *values)
{
	const char *key;
	json_t *value;

	print_header(to, name, type, help);
	json_object_foreach(values, key, value) {
		if (label)
			buffer_printf(to, "%s{%s=\"%s\"}", name, label, key);
		else
			buffer_printf(to, "%s{%s}", name, key);
		buffer_printf(to, " %lld\n", json_integer_value(value));
	}
}

void metrics_print_gauge(struct buffer *to, const char *name, const char *help, uint64_t value)
{
	print_header(to, name, "gauge", help);
	buffer_printf(to, "%s %" PRIu64 "\n", name, value);
}

static void print_timings(struct buffer *to)
{
	const char *name = "wick_request_seconds";

	print_header(to, name, "histogram", "From a request's first line to its answer's end.");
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

int metrics_reply(struct request *req)
{
	struct buffer *to = &req->reply;

	metrics_print_gauge(to, "wick_requests_open", "Requests and streams under way.",
			    req->server->open_requests);

	scoped_lock(&lock);
	metrics_print_family(to, "wick_requests_total", "counter", "Requests that have ended.",
			     NULL, requests);
	print_timings(to);
	return reply_stream(req, 200, "text/plain; version=0.0.4", NULL);
}
