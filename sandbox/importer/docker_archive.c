/* Imports docker-archive:FILE[:TAG], as "docker save" writes it. */
#include <archive_entry.h>
#include <fcntl.h>
#include <string.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "sandbox/importer/oci.h"
#include "sandbox/importer/progress.h"
#include "sandbox/importer/tar.h"

#define MEMBERS_MAX 16384
#define LINKS_FOLLOWED_MAX 8
#define TAGS_SHOWN 16

/*
 * The manifest comes last, so the members are first copied to numbered files. @members maps a
 * file's path to its number, and a link's path to its target.
 */
struct docker_archive {
	struct import *import;
	json_t *members;
	json_int_t file_count;
	uint64_t size;
};

static int open_member_file(const struct docker_archive *archive, json_int_t number, int flags)
{
	scoped_heap char *name = xasprintf("member-%lld", number);

	return openat(archive->import->dir, name, flags | O_CLOEXEC, 0600);
}

static void docker_archive_free(struct docker_archive *archive)
{
	while (archive->file_count) {
		scoped_heap char *name = xasprintf("member-%lld", --archive->file_count);

		unlinkat(archive->import->dir, name, 0);
	}
	json_decref(archive->members);
}

static const char *skip_leading_dots(const char *path)
{
	while (strncmp(path, "./", 2) == 0 || strncmp(path, "../", 3) == 0)
		path = strchr(path, '/') + 1;
	return path;
}

static int copy_member(struct docker_archive *archive, struct tar *tar, struct archive_entry *entry,
		       struct err *e)
{
	const char *path = skip_leading_dots(archive_entry_pathname(entry) ?: "");
	const char *target = archive_entry_hardlink(entry) ?: archive_entry_symlink(entry);
	uint8_t bytes[64 * KiB];

	if (target) { /* Docker links a repeated layer as ../ID/layer.tar */
		json_object_set_new(archive->members, path, json_string(skip_leading_dots(target)));
		return 0;
	}
	if (archive_entry_filetype(entry) != AE_IFREG)
		return 0;
	json_object_set_new(archive->members, path, json_integer(archive->file_count));

	scoped_fd fd = open_member_file(archive, archive->file_count++,
					O_WRONLY | O_CREAT | O_EXCL);
	if (fd < 0)
		return fail_errno(e, "create a file in the store");
	for (la_ssize_t got; (got = archive_read_data(tar->entries, bytes, sizeof(bytes)));) {
		if (got < 0)
			return tar_fail(tar, e);
		archive->size += got;
		if (import_check_size(archive->import, archive->size, e) < 0)
			return -1;
		if (write_all(fd, bytes, got) < 0)
			return fail_errno(e, "write to the store");
	}
	return 0;
}

static int copy_members(struct docker_archive *archive, const char *path, struct err *e)
{
	const int fd = import_open_input(path, e);
	struct archive_entry *entry;
	uint64_t size = 0;
	struct stat st;

	if (fd < 0)
		return -1;
	progress_begin(fstat(fd, &st) == 0 ? st.st_size : 0, "Reading the archive");

	scoped_tar tar;
	int status = tar_open(&tar, archive->import, fd, NULL, &size, e);
	for (int count = 0; status >= 0 && (status = tar_next(&tar, &entry, e)) > 0; count++) {
		if (count == MEMBERS_MAX)
			return fail(e, "it has over %d members; for a root tarball, give no prefix",
				    MEMBERS_MAX);
		status = copy_member(archive, &tar, entry, e);
	}
	return status;
}

static int open_member(const struct docker_archive *archive, const char *path, struct err *e)
{
	json_t *member = json_object_get(archive->members, skip_leading_dots(path));

	for (int i = 0; json_is_string(member) && i < LINKS_FOLLOWED_MAX; i++)
		member = json_object_get(archive->members, json_string_value(member));
	if (!json_is_integer(member))
		return fail(e, "the archive has no '%s'; make one with 'docker save'", path);

	int fd = open_member_file(archive, json_integer_value(member), O_RDONLY);
	return fd < 0 ? fail_errno(e, "open the copy of %s", path) : fd;
}

static json_t *read_member(const struct docker_archive *archive, const char *path,
			   const char *digest, struct err *e)
{
	scoped_fd fd = open_member(archive, path, e);

	if (fd < 0)
		return NULL;

	json_t *document = oci_read_document(fd, digest, e);
	if (!document)
		err_prefix(e, "read %s", path);
	return document;
}

static json_t *select_image(json_t *images, const char *tag, struct err *e)
{
	scoped_buffer tags = { 0 };
	json_t *image, *name;
	size_t i, k, shown = 0;

	if (!tag && json_array_size(images) == 1)
		return json_array_get(images, 0);
	json_array_foreach(images, i, image) {
		json_array_foreach(json_object_get(image, "RepoTags"), k, name) {
			const char *text = json_string_value(name) ?: "";

			if (tag && strcmp(text, tag) == 0)
				return image;
			if (shown++ < TAGS_SHOWN)
				buffer_printf(&tags, "%s%.128s", tags.len ? ", " : "", text);
		}
	}
	if (tags.len)
		return fail_null(e, ERR_OTHER, "it has %s; add ':' and one of: %.*s",
				 tag ? "no such tag" : "several images", (int)tags.len, tags.bytes);
	return fail_null(e, ERR_OTHER, "it has no tagged image; save exactly one, and give no tag");
}

static int import_image(const struct docker_archive *archive, json_t *image, struct err *e)
{
	struct import *import = archive->import;
	const char *config_path = text_at(image, "Config");
	const char *name = basename(config_path);
	json_t *layers = json_object_get(image, "Layers");

	/* A configuration is named after its digest. */
	name += strncmp(name, "sha256:", strlen("sha256:")) == 0 ? strlen("sha256:") : 0;
	(void)snprintf(import->digest, DIGEST_SIZE, "sha256:%.64s", name);
	if (digest_check_form(import->digest, e) < 0)
		return wrap(e, "read the configuration's name");

	json_auto_t *config = read_member(archive, config_path, import->digest, e);
	if (!config)
		return -1;

	json_t *diff_ids = oci_load_config(import, config, json_array_size(layers), e);
	if (!diff_ids)
		return -1;
	for (size_t i = 0; i < json_array_size(layers); i++) {
		int fd = open_member(archive, text_in(layers, i), e);

		if (fd < 0 || oci_apply_layer(import, fd, diff_ids, i, e) < 0)
			return wrap(e, "layer %zu of %zu", i + 1, json_array_size(layers));
	}
	return 0;
}

int import_docker_archive(struct import *import, const char *path_and_tag, struct err *e)
{
	scoped(docker_archive_free) struct docker_archive archive = { .import = import,
								      .members = json_object() };
	scoped_heap char *path = xstrdup(path_and_tag);
	const char *tag = import_split_tag(path);

	if (copy_members(&archive, path, e) < 0)
		return -1;

	json_auto_t *images = read_member(&archive, "manifest.json", NULL, e);
	if (!images)
		return -1;

	json_t *image = select_image(images, tag, e);
	if (!image)
		return -1;
	return import_image(&archive, image, e);
}
