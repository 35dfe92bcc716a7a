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
#define ERROR_BODY_MAX (64 * KiB) /* an error body may be longer than the blob */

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

static size_t on_data(char *bytes, size_t item_size, size_t len, void *context)
{
	struct download *request = context;

	if (request->size + len > max_u64(request->size_max, ERROR_BODY_MAX)) {
		request->write_errno = EMSGSIZE;
		return 0;
	}
	if (pwrite_all(request->fd, bytes, len, (off_t)request->size) < 0) {
		request->write_errno = errno;
		return 0;
	}
	request->size += len;
	progress_advance(len);
	return len;
}

static struct curl_slist *add_header(struct curl_slist *list, const char *name, const char *value)
{
	if (!value)
		return list;

	scoped_heap char *line = xasprintf("%s: %s", name, value);
	return curl_slist_append(list, line);
}

static int fail_download(const struct download *request, CURLcode code, const char *detail,
			 struct err *e)
{
	errno = request->write_errno;
	if (errno == EMSGSIZE)
		return fail(e, "the server sent more than the %" PRIu64 " bytes that it may",
			    request->size_max);
	if (errno)
		return fail_errno(e, "write to the store");
	return fail(e, "get %.*s: %s; %s", (int)strcspn(request->url, "?"), request->url,
		    *detail ? detail : curl_easy_strerror(code),
		    request->is_untrusted ? "set SSL_CERT_FILE to its CA's certificate" :
					    "check the address and the network");
}

int download(CURL *curl, struct download *request, struct err *e)
{
	/* libcurl drops the Authorization header when a redirect leads to another host or port. */
	struct curl_slist *headers = add_header(add_header(NULL, "Accept", request->accept),
						"Authorization", request->authorization);
	const char *ca_file = getenv_or_null("SSL_CERT_FILE");
	char detail[CURL_ERROR_SIZE] = "";

	request->size = request->write_errno = 0;
	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_URL, request->url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
			 request->allows_plain_http ? "https,http" : "https");
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "wick/" WICK_VERSION);
	curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(curl, CURLOPT_MAXREDIRS, REDIRECTS_MAX);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
	if (url_is_loopback(request->url)) /* a proxy would see what goes there without TLS */
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	if (ca_file)
		curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);

	const CURLcode code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &request->status);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
	curl_slist_free_all(headers);
	request->is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION;
	if (code != CURLE_OK)
		return fail_download(request, code, detail, e);
	if (ftruncate(request->fd, (off_t)request->size) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}
