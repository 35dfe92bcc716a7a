#include "sandbox/importer/registry_credentials.h"

#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "sandbox/importer/image_reference.h"
#include "sandbox/importer/oci.h"

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

/* A key is a host or a URL. Docker Hub's key is the URL of its old index.docker.io API. */
static bool key_matches(const char *key, const char *registry)
{
	const char *scheme_end = strstr(key, "://");
	const char *host = scheme_end ? scheme_end + strlen("://") : key;
	scoped_heap char *name = xasprintf("%.*s", (int)strcspn(host, scheme_end ? "/" : ""), host);

	return strcmp(strcmp(name, "index." DOCKER_HUB) == 0 ? DOCKER_HUB : name, registry) == 0;
}

static int search_file(const char *path, const char *registry, char **basic, struct err *e)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	const char *key;
	json_t *entry;

	if (fd < 0)
		return errno == ENOENT || errno == ENOTDIR ? 0 : fail_errno(e, "open it");

	json_auto_t *file = oci_read_document(fd, NULL, e);
	if (!file)
		return -1;
	json_object_foreach(json_object_get(file, "auths"), key, entry) {
		const char *value = text_or_null_at(entry, "auth");

		if (!value || !*value || !key_matches(key, registry))
			continue;
		if (value[strspn(value, BASE64)])
			return fail(e, "the entry for %s is not Base64; log in again", registry);
		*basic = xstrdup(value);
		break;
	}
	return 0;
}

int credentials_find(const char *registry, char **basic, struct err *e)
{
	static const char *const locations[][2] = {
		{ "REGISTRY_AUTH_FILE", "" },
		{ "XDG_RUNTIME_DIR", "/containers/auth.json" },
		{ "DOCKER_CONFIG", "/config.json" },
		{ "HOME", "/.docker/config.json" },
	};

	*basic = NULL;
	for (size_t i = 0; !*basic && i < ARRAY_SIZE(locations); i++) {
		const char *start = getenv(locations[i][0]) ?: "";
		scoped_heap char *path = xasprintf("%s%s", start, locations[i][1]);

		if (*start && search_file(path, registry, basic, e) < 0)
			return wrap(e, "read the credentials in %s", path);
	}
	return 0;
}
