#include "guest/agent/builtins/ca_trust_store.h"

#include <fcntl.h>
#include <libgen.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/agent/builtin.h"

#define BUNDLE_MAX (8 * MiB)
#define LAST_LINE "-----END CERTIFICATE-----\n"

/* Debian's and Alpine's update-ca-certificates find local CAs here. */
#define ANCHOR "/usr/local/share/ca-certificates/wick.crt"
#define RED_HAT_ANCHORS "/etc/pki/ca-trust/source/anchors"
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"

static const char *const other_bundles[] = {
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

static int write_file(const char *path, int flags, const char *text, size_t len, struct err *e)
{
	scoped_heap char *copy = xstrdup(path);

	if (make_dirs(dirname(copy), 0755) < 0)
		return fail_errno(e, "write %s", path);

	scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);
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
	return write_file(path, O_APPEND, addition, strlen(addition), e) < 0 ? -1 : 1;
}

/* The input is the CA's certificate, and then public roots for an image that has none. */
static int install(struct err *e)
{
	scoped_buffer all = { 0 };
	const char *end = NULL;

	if (file_read(STDIN_FILENO, BUNDLE_MAX, &all) == 0)
		end = strstr((char *)all.bytes, LAST_LINE);
	if (!end)
		return fail(e, "the host sent no certificate");

	const size_t len = end + strlen(LAST_LINE) - (char *)all.bytes;
	scoped_heap char *ca = xasprintf("%.*s", (int)len, (char *)all.bytes);
	if (write_file(ANCHOR, O_TRUNC, ca, len, e) < 0 ||
	    (access(RED_HAT_ANCHORS, F_OK) == 0 &&
	     write_file(RED_HAT_ANCHORS "/wick.crt", O_TRUNC, ca, len, e) < 0))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(other_bundles); i++) {
		const int found = add_to_bundle(other_bundles[i], ca, e);

		if (found < 0)
			return -1;
		if (found && make_dirs((char[]){ "/etc/ssl/certs" }, 0755) == 0)
			(void)!symlink(other_bundles[i], BUNDLE); /* unless it exists */
	}

	const int found = add_to_bundle(BUNDLE, ca, e);
	if (found)
		return found < 0 ? -1 : 0;
	unlink(BUNDLE); /* in case it is a dangling link */
	return write_file(BUNDLE, O_EXCL, (char *)all.bytes, all.len, e);
}

int trust_store_install(char **argv, const struct user *user, struct err *e)
{
	const int result = install(e);

	sync(); /* or each clone would write the files out */
	return result;
}

void trust_store_set_env(void)
{
	setenv("SSL_CERT_FILE", BUNDLE, false);
	setenv("REQUESTS_CA_BUNDLE", BUNDLE, false);
	setenv("NODE_EXTRA_CA_CERTS", ANCHOR, false);
}
