/* Imports docker://REFERENCE from a registry, by the OCI distribution protocol. */
#include <string.h>

#include "base/fd.h"
#include "sandbox/importer/download.h"
#include "sandbox/importer/image_reference.h"
#include "sandbox/importer/oci.h"
#include "sandbox/importer/progress.h"
#include "sandbox/importer/registry_credentials.h"

#define MANIFEST_TYPES                                                                          \
	"application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
	"application/vnd.docker.distribution.manifest.list.v2+json, "                           \
	"application/vnd.docker.distribution.manifest.v2+json"

enum { STATUS_OK = 200, STATUS_UNAUTHORIZED = 401, STATUS_FORBIDDEN = 403, STATUS_NOT_FOUND = 404 };

struct registry {
	struct blob_source source;
	struct import *import;
	struct reference reference;
	CURL *curl;
	bool is_local; /* only a local registry may be reached without TLS */
	char *origin, *authorization;
};

static void registry_drop(struct registry *registry)
{
	reference_free(&registry->reference);
	curl_easy_cleanup(registry->curl);
	free(registry->origin);
	free(registry->authorization);
}

static int fail_status(const struct registry *registry, const struct download *request,
		       struct err *e)
{
	json_auto_t *body = oci_read_document(request->fd, NULL, e);
	const char *message = text_or_null_at(json_array_get(json_object_get(body, "errors"), 0),
					      "message");

	(void)fail(e, "%s answered %ld%s%.200s", registry->reference.registry, request->status,
		   message ? ", " : "", message ?: "");
	if (request->status == STATUS_UNAUTHORIZED || request->status == STATUS_FORBIDDEN)
		return advise(e, "check the name, or log in with docker, podman or skopeo");
	return advise(e, request->status == STATUS_NOT_FOUND ? "check the name and the tag" :
							       "try again later");
}

/* The value of @name in a challenge such as: Bearer realm="...",service="..." */
static char *challenge_parameter(const char *challenge, const char *name)
{
	for (const char *at = challenge + strcspn(challenge, " "); *(at += strspn(at, " ,"));) {
		const char *key = at;
		const size_t key_len = strcspn(key, "=");

		at += key_len + (key[key_len] != '\0');

		const bool is_quoted = *at == '"';
		const char *value = at + is_quoted;
		const size_t len = strcspn(value, is_quoted ? "\"" : ",");

		if (key_len == strlen(name) && strncasecmp(key, name, key_len) == 0)
			return xasprintf("%.*s", (int)len, value);
		at = value + len + (value[len] != '\0');
	}
	return NULL;
}

static char *token_url(const struct registry *registry, const char *challenge)
{
	scoped_heap char *realm = challenge_parameter(challenge, "realm");
	scoped_heap char *service = challenge_parameter(challenge, "service");
	char *escaped = curl_easy_escape(registry->curl, service ?: "", 0);
	char *url = !realm || !escaped ? NULL :
					 xasprintf("%s%cservice=%s&scope=repository:%s:pull", realm,
						   strchr(realm, '?') ? '&' : '?', escaped,
						   registry->reference.repository);

	curl_free(escaped);
	return url;
}

static bool is_visible_ascii(const char *text)
{
	while (*text > ' ' && *text <= '~')
		text++;
	return !*text;
}

static int fetch_token(struct registry *registry, const char *challenge, const char *basic, int fd,
		       struct err *e)
{
	scoped_heap char *url = token_url(registry, challenge);
	struct download request = {
		.url = url,
		.authorization = basic,
		.allows_plain_http = registry->is_local && url && url_is_loopback(url),
		.size_max = DOCUMENT_MAX,
		.fd = fd,
	};

	if (!url)
		return fail(e, "the registry does not say where to get one");
	if (download(registry->curl, &request, e) < 0)
		return -1;
	if (request.status != STATUS_OK)
		return fail_status(registry, &request, e);

	json_auto_t *reply = oci_read_document(fd, NULL, e);
	const char *token = text_or_null_at(reply, "token") ?:
							      text_or_null_at(reply, "access_token");
	if (!token || !is_visible_ascii(token))
		return fail(e, "the answer holds no valid token");
	registry->authorization = xasprintf("Bearer %s", token);
	return 0;
}

/* Answers the challenge in the last reply. */
static int authorize(struct registry *registry, int scratch_fd, struct err *e)
{
	scoped_heap char *credentials = NULL;
	struct curl_header *header;

	if (credentials_find(registry->reference.registry, &credentials, e) < 0)
		return -1;

	scoped_heap char *basic = credentials ? xasprintf("Basic %s", credentials) : NULL;
	free(registry->authorization);
	registry->authorization = NULL;
	for (size_t i = 0; curl_easy_header(registry->curl, "WWW-Authenticate", i, CURLH_HEADER, 0,
					    &header) == CURLHE_OK;
	     i++) {
		if (strncasecmp(header->value, "Bearer ", strlen("Bearer ")) != 0)
			continue;
		if (fetch_token(registry, header->value, basic, scratch_fd, e) < 0)
			return wrap(e, "get a token");
		return 0;
	}
	registry->authorization = basic ? xstrdup(basic) : NULL;
	return 0;
}

static bool was_redirected(CURL *curl)
{
	long count = 0;

	curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &count);
	return count > 0;
}

static int fetch(struct registry *registry, bool is_manifest, const char *version,
		 uint64_t size_max, struct err *e)
{
	scoped_heap char *url = xasprintf("%s/v2/%s/%s/%s", registry->origin,
					  registry->reference.repository,
					  is_manifest ? "manifests" : "blobs", version);
	scoped_fd fd = import_scratch_file(registry->import, e);
	struct download request = {
		.url = url,
		.accept = is_manifest ? MANIFEST_TYPES : NULL,
		.authorization = registry->authorization,
		.allows_plain_http = registry->is_local,
		.size_max = size_max,
		.fd = fd,
	};

	if (fd < 0 || download(registry->curl, &request, e) < 0)
		return -1;
	/* A token can expire at any request. Only the registry itself may ask for credentials. */
	if (request.status == STATUS_UNAUTHORIZED && !was_redirected(registry->curl)) {
		if (authorize(registry, fd, e) < 0)
			return -1;
		request.authorization = registry->authorization;
		if (download(registry->curl, &request, e) < 0)
			return -1;
	}
	return request.status == STATUS_OK ? fd_take(&fd) : fail_status(registry, &request, e);
}

static int open_blob(struct blob_source *source, const struct descriptor *blob, bool is_manifest,
		     struct err *e)
{
	return fetch(container_of(source, struct registry, source), is_manifest, blob->digest,
		     blob->size, e);
}

/* As for Docker, a registry on this machine may do without TLS. */
static int choose_origin(struct registry *registry, struct err *e)
{
	const char *host = registry->reference.registry;
	scoped_heap char *url = xasprintf("https://%s/v2/", host);
	scoped_fd fd = import_scratch_file(registry->import, e);
	struct download probe = { .url = url, .fd = fd };

	if (fd < 0)
		return -1;
	registry->is_local = url_is_loopback(url);

	const bool is_plain = registry->is_local && download(registry->curl, &probe, e) < 0 &&
			      !probe.is_untrusted;
	registry->origin = xasprintf("%s://%s%s", is_plain ? "http" : "https",
				     strcmp(host, DOCKER_HUB) == 0 ? "registry-1." : "", host);
	return 0;
}

int import_registry(struct import *import, const char *text, struct err *e)
{
	scoped(registry_drop) struct registry registry = { .source = { .open = open_blob },
							   .import = import };
	const struct reference *reference = &registry.reference;

	if (reference_parse(&registry.reference, text, e) < 0)
		return -1;
	registry.curl = curl_easy_init();
	if (!registry.curl)
		return fail(e, "libcurl cannot start");
	progress_begin(0, "Fetching the manifest");
	if (choose_origin(&registry, e) < 0)
		return -1;

	scoped_fd fd = fetch(&registry, true, reference->version, DOCUMENT_MAX, e);
	if (fd < 0)
		return -1;

	json_auto_t *manifest =
		oci_read_document(fd, reference->is_digest ? reference->version : NULL, e);
	if (!manifest)
		return wrap(e, "read its manifest");
	return oci_import(import, &registry.source, manifest, e);
}
