#include "sandbox/importer/download.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "base/fd.h"
#include "base/version.h"
#include "sandbox/importer/progress.h"

#define CONNECT_TIMEOUT_S 30L
#define STALL_TIMEOUT_S 120L
#define REDIRECTS_MAX 10L
#define REFUSAL_MAX (64 * KiB) /* a refusal may be longer than the blob that was asked for */

bool url_is_loopback(const char *url)
{
	CURLU *parts = curl_url();
	struct in_addr address;
	char *host = NULL;

	const bool result = parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
			    curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
			    (strcmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
			     (inet_pton(AF_INET, host, &address) == 1 &&
			      ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET));
	curl_free(host);
	curl_url_cleanup(parts);
	return result;
}

static size_t take_bytes(char *bytes, size_t one, size_t len, void *context)
{
	struct download *job = context;

	if (job->size + len > max_u64(job->size_max, REFUSAL_MAX)) {
		job->write_errno = EMSGSIZE;
		return 0;
	}
	if (pwrite_all(job->fd, bytes, len, (off_t)job->size) < 0) {
		job->write_errno = errno;
		return 0;
	}
	job->size += len;
	progress_advance(len);
	return len;
}

static struct curl_slist *add_header(struct curl_slist *list, const char *name, const char *value)
{
	scoped_heap char *line = value ? xasprintf("%s: %s", name, value) : NULL;

	return line ? curl_slist_append(list, line) : list;
}

static int explain(const struct download *job, CURLcode code, const char *detail, struct err *e)
{
	errno = job->write_errno;
	if (errno == EMSGSIZE)
		return fail(e, "the server sent more than the %" PRIu64 " bytes that it may",
			    job->size_max);
	if (errno)
		return fail_errno(e, "write to the store");
	return fail(e, "get %.*s: %s; %s", (int)strcspn(job->url, "?"), job->url,
		    *detail ? detail : curl_easy_strerror(code),
		    job->is_untrusted ? "set SSL_CERT_FILE to its authority's certificate" :
					"check the address and the network");
}

int download(CURL *curl, struct download *job, struct err *e)
{
	/* libcurl drops the Authorization header when a redirect leads to another host or port. */
	struct curl_slist *headers = add_header(add_header(NULL, "Accept", job->accept),
						"Authorization", job->authorization);
	const char *authorities = getenv("SSL_CERT_FILE");
	char detail[CURL_ERROR_SIZE] = "";

	job->size = job->write_errno = 0;
	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_URL, job->url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
			 job->allows_plain_http ? "https,http" : "https");
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "wick/" WICK_VERSION);
	curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(curl, CURLOPT_MAXREDIRS, REDIRECTS_MAX);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_bytes);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, job);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
	if (url_is_loopback(job->url)) /* a proxy would see what goes there without TLS */
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	if (authorities && *authorities)
		curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);

	const CURLcode code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &job->status);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
	curl_slist_free_all(headers);
	job->is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION;
	if (code != CURLE_OK)
		return explain(job, code, detail, e);
	return ftruncate(job->fd, (off_t)job->size) < 0 ? fail_errno(e, "write to the store") : 0;
}
