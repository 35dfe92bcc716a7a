#include "service/fleet/bucket/http_client.h"

#include <ctype.h>

#define CONNECT_TIMEOUT_S 5L
#define IDLE_HANDLES_MAX 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CURL *idle[IDLE_HANDLES_MAX];
static size_t idle_count;

void fetch_response_free(struct fetch_response *response)
{
	buffer_free(&response->body);
	json_decref(response->headers);
}

static CURL *take_handle(void)
{
	scoped_lock(&lock); /* the first call also initializes the library */
	return idle_count ? idle[--idle_count] : curl_easy_init();
}

static void return_handle(CURL *curl)
{
	curl_easy_reset(curl);

	scoped_lock(&lock);
	if (idle_count < IDLE_HANDLES_MAX)
		idle[idle_count++] = curl;
	else
		curl_easy_cleanup(curl);
}

struct sink {
	struct buffer *to;
	size_t max;
};

static size_t on_body(char *bytes, size_t one, size_t len, void *context)
{
	const struct sink *sink = context;

	if (!range_fits(sink->to->len, len, sink->max))
		return 0;
	buffer_append(sink->to, bytes, len);
	return len;
}

static void set_options(CURL *curl, const struct fetch_request *request)
{
	curl_easy_setopt(curl, CURLOPT_URL, request->url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request->silence_max_s);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
	if (request->body) {
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
		curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_len);
	}
	if (request->configure)
		request->configure(curl, request->context);
}

static json_t *collect_headers(CURL *curl)
{
	json_t *headers = json_object();
	struct curl_header *header = NULL;

	while ((header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header))) {
		scoped_heap char *name = xstrdup(header->name);

		for (char *at = name; *at; at++)
			*at = (char)tolower((unsigned char)*at);
		json_object_set_new(headers, name, json_string(header->value));
	}
	return headers;
}

int http_fetch(const struct fetch_request *request, struct fetch_response *response, struct err *e)
{
	struct sink sink = { .to = &response->body, .max = request->response_max };
	struct curl_slist *headers = NULL;
	char cause[CURL_ERROR_SIZE] = "";
	CURL *curl = take_handle();
	long status = 0;

	if (!curl)
		return fail(e, "libcurl does not start");
	for (const char *const *line = request->headers; line && *line; line++)
		headers = curl_slist_append(headers, *line);
	if (request->extra_header)
		headers = curl_slist_append(headers, request->extra_header);
	set_options(curl, request);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &sink);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
	response->body.len = 0;

	const CURLcode result = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	json_decref(response->headers);
	response->headers = collect_headers(curl);
	*(char *)buffer_reserve(&response->body, 1) = '\0';
	return_handle(curl);
	curl_slist_free_all(headers);
	if (result == CURLE_WRITE_ERROR)
		return fail(e, "its answer is over %zu bytes", request->response_max);
	return result ? fail(e, "%s", *cause ? cause : curl_easy_strerror(result)) : (int)status;
}
