#include "service/fleet/bucket/aws.h"

#include <sodium/randombytes.h>

#include "service/fleet/bucket/xml.h"

#define RETRY_TIMEOUT_MS 20000 /* S3 goes on throttling while it splits a busy prefix */
#define UNANSWERED_ATTEMPTS 4  /* few, so that callers soon learn of an outage */
#define BACKOFF_MS_MIN 200
#define BACKOFF_MS_MAX 4000

bool aws_error_is(const struct fetch_response *response, const char *const *codes)
{
	json_auto_t *xml = xml_parse(&response->body);

	for (; *codes; codes++) {
		if (strcmp(xml_text(xml, "Code"), *codes) == 0)
			return true;
	}
	return false;
}

bool aws_is_transient(int status, const struct fetch_response *response)
{
	if (status < 0 || status == 408 || status == 429)
		return true;
	if (status >= 500)
		return status != 501;
	return status >= 400 &&
	       aws_error_is(response,
			    NAMES("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException",
				  "RequestLimitExceeded", "ConditionalRequestConflict",
				  "OperationAborted", "IDPCommunicationError"));
}

static void sign(CURL *curl, const void *context)
{
	const struct aws_signer *signer = context;
	scoped_heap char *scope = xasprintf("aws:amz:%s:%s", signer->region, signer->service);

	curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scope);
	curl_easy_setopt(curl, CURLOPT_USERNAME, text_at(signer->credentials, CREDENTIAL_KEY_ID));
	curl_easy_setopt(curl, CURLOPT_PASSWORD, text_at(signer->credentials, CREDENTIAL_SECRET));
}

static int send_signed(const struct fetch_request *request, const struct aws_signer *signer,
		       struct fetch_response *response, struct err *e)
{
	const char *token = text_at(signer->credentials, CREDENTIAL_TOKEN);
	scoped_heap char *token_header = xasprintf("x-amz-security-token: %s", token);
	struct fetch_request signed_request = *request;

	signed_request.extra_header = *token ? token_header : NULL;
	signed_request.configure = sign;
	signed_request.context = signer;
	return http_fetch(&signed_request, response, e);
}

/* Retry-After may also be a date, which is left to the usual back-off. */
static uint64_t retry_after_ms(const struct fetch_response *response)
{
	const char *text = text_at(response->headers, "retry-after");
	uint64_t seconds;

	return parse_u64(text, strlen(text), UINT32_MAX, &seconds) ? seconds * 1000 : 0;
}

int aws_send(const struct fetch_request *request, const struct aws_signer *signer,
	     struct fetch_response *response, struct err *e)
{
	uint64_t deadline = 0; /* counts from the first failure, which may have taken long */
	uint32_t backoff_ms = BACKOFF_MS_MIN;

	for (int unanswered = 0;; backoff_ms = min_u64(2ULL * backoff_ms, BACKOFF_MS_MAX)) {
		const int status = signer ? send_signed(request, signer, response, e) :
					    http_fetch(request, response, e);

		if (!aws_is_transient(status, response))
			return status;
		if (status < 0 && ++unanswered == UNANSWERED_ATTEMPTS)
			return status;

		/* The jitter keeps callers that were throttled together from returning together. */
		const uint64_t wait_ms = max_u64(backoff_ms / 2, retry_after_ms(response)) +
					 randombytes_uniform(backoff_ms / 2);
		if (!deadline)
			deadline = monotonic_ns() + RETRY_TIMEOUT_MS * NS_PER_MS;
		if (monotonic_ns() + wait_ms * NS_PER_MS > deadline)
			return status;
		usleep(wait_ms * 1000);
	}
}

void aws_add_parameter(struct buffer *to, const char *name, const char *value)
{
	if (!value)
		return;

	char *escaped = curl_easy_escape(NULL, value, 0);
	buffer_printf(to, "%s%s=%s", to->len ? "&" : "", name, escaped);
	*(char *)buffer_reserve(to, 1) = '\0';
	curl_free(escaped);
}
