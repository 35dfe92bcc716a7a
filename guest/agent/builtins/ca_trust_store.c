#include "guest/agent/builtins/ca_trust_store.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"

#define BUNDLE_MAX (8 * MiB)
#define LAST_LINE "-----END CERTIFICATE-----\n"

/* Debian's and Alpine's update-ca-certificates take it from here. */
#define ANCHOR "/usr/local/share/ca-certificates/wick.crt"
#define RED_HAT_ANCHORS "/etc/pki/ca-trust/source/anchors"
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"

static const char *const other_bundles[] = {
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

static int put(const char *path, int flags, const char *text, size_t len, struct err *e)
{
	scoped_heap char *copy = xstrdup(path);
	scoped_fd fd = make_dirs(dirname(copy), 0755) < 0 ?
			       -1 :
			       open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);

	return fd < 0 || write_all(fd, text, len) < 0 ? fail_errno(e, "write %s", path) : 0;
}

/* Returns 1 if the image has this bundle. */
static int add_to_bundle(const char *path, const char *certificate, struct err *e)
{
	scoped_heap char *addition = xasprintf("\n%s", certificate);
	scoped_buffer bundle = { 0 };

	if (file_read_at(AT_FDCWD, path, BUNDLE_MAX, &bundle) < 0)
		return 0;
	if (strstr((char *)bundle.bytes, certificate))
		return 1;
	return put(path, O_APPEND, addition, strlen(addition), e) ?: 1;
}

int trust_install(int input, struct err *e)
{
	scoped_buffer all = { 0 };
	const char *end = file_read(input, BUNDLE_MAX, &all) < 0 ?
				  NULL :
				  strstr((char *)all.bytes, LAST_LINE);

	if (!end)
		return fail(e, "the host sent no certificate");

	const size_t len = end + strlen(LAST_LINE) - (char *)all.bytes;
	scoped_heap char *own = xasprintf("%.*s", (int)len, (char *)all.bytes);
	if (put(ANCHOR, O_TRUNC, own, len, e) < 0 ||
	    (access(RED_HAT_ANCHORS, F_OK) == 0 &&
	     put(RED_HAT_ANCHORS "/wick.crt", O_TRUNC, own, len, e) < 0))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(other_bundles); i++) {
		const int found = add_to_bundle(other_bundles[i], own, e);

		if (found < 0)
			return -1;
		if (found && make_dirs((char[]){ "/etc/ssl/certs" }, 0755) == 0)
			(void)!symlink(other_bundles[i], BUNDLE); /* unless it exists */
	}

	const int found = add_to_bundle(BUNDLE, own, e);
	if (found)
		return found < 0 ? -1 : 0;
	unlink(BUNDLE); /* a link that leads nowhere */
	return put(BUNDLE, O_EXCL, (char *)all.bytes, all.len, e);
}

void trust_add_env(void)
{
	setenv("SSL_CERT_FILE", BUNDLE, false);
	setenv("REQUESTS_CA_BUNDLE", BUNDLE, false);
	setenv("NODE_EXTRA_CA_CERTS", ANCHOR, false);
}
