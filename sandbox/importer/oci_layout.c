/* Imports oci:DIR[:TAG], an OCI image layout. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "sandbox/importer/oci.h"

#define TAGS_SHOWN 16

struct layout {
	struct blob_source source;
	int dir;
};

/* An untrusted layout may have symbolic links to the host's files. */
static int open_within(const struct layout *layout, const char *path, struct err *e)
{
	struct open_how how = { O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH };
	scoped_fd fd = (int)syscall(SYS_openat2, layout->dir, path, &how, sizeof(how));
	struct stat st;

	if (fd < 0 && errno == EXDEV)
		return fail(e, "open %s: a link leads out of the layout; copy the file in", path);
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_errno(e, "open %s", path);
	return S_ISREG(st.st_mode) ? fd_take(&fd) : fail(e, "%s is not a regular file", path);
}

static int open_blob(struct blob_source *source, const struct descriptor *blob, bool is_manifest,
		     struct err *e)
{
	scoped_heap char *path = xasprintf("blobs/%s", blob->digest);

	*strchr(path, ':') = '/';
	return open_within(container_of(source, struct layout, source), path, e);
}

/* Entries for different platforms belong to the same image. */
static bool are_different_images(json_t *a, json_t *b)
{
	return a != b && !json_equal(json_object_get(a, "digest"), json_object_get(b, "digest")) &&
	       (!json_object_get(b, "platform") ||
		json_equal(json_object_get(a, "platform"), json_object_get(b, "platform")));
}

/* Leaves in @index only the entries of one image: the one with @tag, or the only one. */
static int select_image(json_t *index, const char *tag, struct err *e)
{
	json_t *entry, *chosen = json_array();
	scoped_buffer tags = { 0 };
	const char *first = NULL;
	bool is_ambiguous = false, has_several = false;
	size_t i;

	json_array_foreach(json_object_get(index, "manifests"), i, entry) {
		const char *name = text_or_null_at(json_object_get(entry, "annotations"),
						   "org.opencontainers.image.ref.name");

		if (!tag || (name && strcmp(name, tag) == 0)) {
			json_array_append(chosen, entry);
			has_several |= are_different_images(json_array_get(chosen, 0), entry);
		}
		if (name && i < TAGS_SHOWN)
			buffer_printf(&tags, "%s%.128s", tags.len ? ", " : "", name);
		first = first ?: name;
		is_ambiguous |= !tag && name && strcmp(name, first) != 0;
	}

	const bool is_missing = json_array_size(chosen) == 0;
	if (json_object_set_new(index, "manifests", chosen) < 0 || (is_missing && !tags.len))
		return fail(e, "its index.json has no %s", tag ? "tags; give none" : "image");
	if (is_missing || is_ambiguous)
		return fail(e, "it has %s; add ':' and one of: %.*s",
			    is_missing ? "no such tag" : "several images", (int)tags.len,
			    tags.bytes);
	return has_several ? fail(e, "no tag tells its images apart; copy one out with skopeo") : 0;
}

int import_oci_layout(struct import *import, const char *path_and_tag, struct err *e)
{
	scoped_heap char *path = xstrdup(path_and_tag);
	const char *tag = import_split_tag(path);
	scoped_fd dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct layout layout = { .source = { .open = open_blob }, .dir = dir };

	if (dir < 0)
		return fail_errno(e, "open %s", path);

	scoped_fd fd = open_within(&layout, "index.json", e);
	if (fd < 0)
		return e->errnum == ENOENT ? advise(e, "name an OCI layout") : -1;

	json_auto_t *index = oci_read_document(fd, NULL, e);
	if (!index)
		return wrap(e, "read index.json");
	if (select_image(index, tag, e) < 0)
		return -1;
	return oci_import(import, &layout.source, index, e);
}
