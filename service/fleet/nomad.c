#include "service/fleet/nomad.h"

#include "service/fleet/bucket/http_client.h"

#define SERVICE_NAME "wick-node"
#define UNIX_SCHEME "unix://"
#define WAIT_S 60
#define POLL_DELAY_S 1
#define RESPONSE_MAX (64 * MiB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *addresses;
static struct err failure;

static const char *agent(void)
{
	return getenv_or_null("NOMAD_ADDR") ?: "http://127.0.0.1:4646";
}

static const char *socket_path(void)
{
	return has_prefix(agent(), UNIX_SCHEME) ? agent() + strlen(UNIX_SCHEME) : NULL;
}

static void configure(CURL *curl, const void *unused)
{
	curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket_path());
	curl_easy_setopt(curl, CURLOPT_SSLCERT, getenv_or_null("NOMAD_CLIENT_CERT"));
	curl_easy_setopt(curl, CURLOPT_SSLKEY, getenv_or_null("NOMAD_CLIENT_KEY"));
	if (getenv_or_null("NOMAD_CACERT"))
		curl_easy_setopt(curl, CURLOPT_CAINFO, getenv_or_null("NOMAD_CACERT"));
}

static json_t *parse_addresses(json_t *registrations)
{
	json_t *found = json_object(), *item;
	size_t i;

	json_array_foreach(registrations, i, item) {
		const char *host = text_at(item, "Address");
		scoped_heap char *address = xasprintf(strchr(host, ':') ? "[%s]:%lld" : "%s:%lld",
						      host, number_at(item, "Port"));

		json_object_set(found, address, json_null());
	}
	return found;
}

/* Nomad holds the answer back until the registry has moved on from @index. */
static json_t *await_change(uint64_t *index, struct err *e)
{
	const char *token = getenv_or_null("NOMAD_TOKEN");
	scoped_heap char *header = token ? xasprintf("X-Nomad-Token: %s", token) : NULL;
	scoped_heap char *url =
		xasprintf("%s/v1/service/" SERVICE_NAME "?namespace=%s&index=%ju&wait=%ds",
			  socket_path() ? "http://localhost" : agent(),
			  getenv_or_null("NOMAD_NAMESPACE") ?: "wick", (uintmax_t)*index, WAIT_S);
	const struct fetch_request request = {
		.method = "GET",
		.url = url,
		.extra_header = header,
		.response_max = RESPONSE_MAX,
		.silence_max_s = 2L * WAIT_S,
		.configure = configure,
	};
	scoped_response response = { 0 };
	const int status = http_fetch(&request, &response, e);
	json_auto_t *list = status == 200 ? json_parse(response.body.bytes, response.body.len, e) :
					    NULL;
	const char *new_index = text_at(response.headers, "x-nomad-index");

	*index = 0;
	if (json_is_array(list) && parse_u64(new_index, strlen(new_index), INT64_MAX, index))
		return parse_addresses(list);
	if (status >= 0)
		(void)fail(e, "it answers %d %.100s", status, (char *)response.body.bytes);
	return fail_null(e, ERR_UNAVAILABLE,
			 "ask Nomad at %s for the nodes: %.300s; check NOMAD_ADDR and NOMAD_TOKEN",
			 agent(), e->text);
}

static void *follow(void *unused)
{
	uint64_t index = 0;
	struct err e;

	for (bool was_reachable = true;; sleep(POLL_DELAY_S)) {
		json_t *found = await_change(&index, &e);

		if (!found && was_reachable)
			log_failure("nomad", NULL, &e);
		was_reachable = found;

		scoped_lock(&lock);
		if (found) {
			json_decref(addresses);
			addresses = found;
		} else {
			failure = e;
		}
	}
	return NULL;
}

int nomad_start(struct err *e)
{
	(void)fail_as(&failure, ERR_UNAVAILABLE,
		      "Nomad at %s has not named the nodes yet; try again", agent());
	return start_thread(follow, NULL, e);
}

json_t *nomad_addresses(struct err *e)
{
	scoped_lock(&lock);
	if (!addresses)
		*e = failure;
	return json_incref(addresses);
}

bool nomad_lists(const char *address)
{
	scoped_lock(&lock);
	return !addresses || json_object_get(addresses, address);
}
