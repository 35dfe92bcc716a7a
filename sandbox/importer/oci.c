#include "sandbox/importer/oci.h"

#include <inttypes.h>
#include <string.h>

#include "base/architecture.h"
#include "base/buffer.h"
#include "base/fd.h"
#include "base/json_fields.h"
#include "sandbox/importer/progress.h"

#define INDEX_DEPTH_MAX 4
#define LAYERS_MAX 1024
#define PLATFORMS_SHOWN 16

static bool member_equals(json_t *object, const char *key, const char *text)
{
	return strcmp(text_at(object, key), text) == 0;
}

static bool runs_here(json_t *platform)
{
	return member_equals(platform, "os", "linux") &&
	       member_equals(platform, "architecture", OCI_ARCHITECTURE);
}

static int refuse_platforms(const char *offered, struct err *e)
{
	return fail(e, "it is for %s, and this host runs linux/%s; use an image built for that",
		    offered, OCI_ARCHITECTURE);
}

json_t *oci_read_document(int fd, const char *digest, struct err *e)
{
	scoped_hasher hasher = hasher_make(digest);
	struct stat st;

	if (fstat(fd, &st) < 0 || (uint64_t)st.st_size > DOCUMENT_MAX)
		return fail_null(e, ERR_OTHER, "it is larger than the limit of %" PRIu64 " MiB",
				 DOCUMENT_MAX / MiB);

	scoped_heap char *text = xzalloc(st.st_size);
	if (pread_all(fd, text, st.st_size, 0) < 0) {
		(void)fail_errno(e, "read it");
		return NULL;
	}
	hasher_add(&hasher, text, st.st_size);
	if (digest && hasher_verify(&hasher, digest, e) < 0)
		return NULL;
	return json_parse_with(text, st.st_size, JSON_ALLOW_NUL, e); /* as in a build's history */
}

static int parse_descriptor(json_t *json, struct descriptor *blob, struct err *e)
{
	json_t *size = json_object_get(json, "size");

	*blob = (struct descriptor){ .digest = text_or_null_at(json, "digest"),
				     .size = json_integer_value(size) };
	if (digest_check_form(blob->digest, e) < 0)
		return -1;
	if (!json_is_integer(size) || json_integer_value(size) < 0)
		return fail(e, "%s has no valid size", blob->digest);
	return 0;
}

static int open_blob(struct blob_source *source, const struct descriptor *blob, bool is_manifest,
		     struct err *e)
{
	scoped_fd fd = source->open(source, blob, is_manifest, e);
	struct stat st;

	if (fd < 0)
		return -1;
	if (fstat(fd, &st) < 0)
		return fail_errno(e, "examine %s", blob->digest);
	if ((uint64_t)st.st_size != blob->size)
		return fail(e,
			    "it has %jd bytes, not %" PRIu64 "; it is damaged, so get a new copy",
			    (intmax_t)st.st_size, blob->size);
	return fd_take(&fd);
}

static int open_document(struct blob_source *source, json_t *descriptor, struct descriptor *blob,
			 bool is_manifest, struct err *e)
{
	if (parse_descriptor(descriptor, blob, e) < 0)
		return -1;
	if (blob->size > DOCUMENT_MAX)
		return fail(e, "it is larger than the limit of %" PRIu64 " MiB",
			    DOCUMENT_MAX / MiB);
	return open_blob(source, blob, is_manifest, e);
}

static json_t *fetch_document(struct blob_source *source, json_t *descriptor, bool is_manifest,
			      struct err *e)
{
	struct descriptor blob;
	scoped_fd fd = open_document(source, descriptor, &blob, is_manifest, e);
	json_t *document = NULL;

	if (fd >= 0)
		document = oci_read_document(fd, blob.digest, e);
	if (!document)
		err_prefix(e, "read its %s", is_manifest ? "manifest" : "configuration");
	return document;
}

/* No byte of a layer is parsed before its digest has been verified. */
static int verify_blob(int fd, const struct descriptor *blob, struct err *e)
{
	scoped_hasher hasher = hasher_make(blob->digest);
	uint8_t bytes[64 * KiB];

	for (uint64_t at = 0; at < blob->size; at += sizeof(bytes)) {
		const size_t len = min_u64(sizeof(bytes), blob->size - at);

		if (pread_all(fd, bytes, len, (off_t)at) < 0)
			return fail_errno(e, "read it");
		hasher_add(&hasher, bytes, len);
	}
	return hasher_verify(&hasher, blob->digest, e);
}

json_t *oci_load_config(struct import *import, json_t *config, size_t layer_count, struct err *e)
{
	json_t *diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	scoped_heap char *platform = xasprintf("%.32s/%.32s", text_or_null_at(config, "os") ?: "?",
					       text_or_null_at(config, "architecture") ?: "?");

	if (!json_object_get(config, "rootfs"))
		(void)fail(e, "it has no root file system; name a container image");
	else if (!runs_here(config))
		(void)refuse_platforms(platform, e);
	else if (layer_count > LAYERS_MAX)
		(void)fail(e, "it has %zu layers, and the limit is %d", layer_count, LAYERS_MAX);
	else if (json_array_size(diff_ids) != layer_count)
		(void)fail(e, "its manifest has %zu layers, and its configuration %zu; rebuild it",
			   layer_count, json_array_size(diff_ids));
	else {
		import->settings = json_incref(json_object_get(config, "config"));
		return diff_ids ?: json_null();
	}
	return NULL;
}

int oci_apply_layer(struct import *import, int fd, json_t *diff_ids, size_t index, struct err *e)
{
	const char *diff_id = json_string_value(json_array_get(diff_ids, index));
	scoped_fd owned = fd;
	struct stat st;

	if (digest_check_form(diff_id, e) < 0)
		return -1;
	progress_begin(fstat(fd, &st) == 0 ? st.st_size : 0, "Unpacking layer %zu of %zu",
		       index + 1, json_array_size(diff_ids));
	return layer_apply(import, fd_take(&owned), diff_id, e);
}

static int import_layer(struct import *import, struct blob_source *source, json_t *descriptor,
			json_t *diff_ids, size_t index, struct err *e)
{
	struct descriptor blob;

	if (parse_descriptor(descriptor, &blob, e) < 0 ||
	    import_check_size(import, blob.size, e) < 0)
		return -1;
	progress_begin(blob.size, "Fetching layer %zu of %zu", index + 1,
		       json_array_size(diff_ids));

	scoped_fd fd = open_blob(source, &blob, false, e);
	if (fd < 0 || verify_blob(fd, &blob, e) < 0)
		return -1;
	return oci_apply_layer(import, fd_take(&fd), diff_ids, index, e);
}

static int import_manifest(struct import *import, struct blob_source *source, json_t *manifest,
			   struct err *e)
{
	json_t *descriptor = json_object_get(manifest, "config");
	json_t *layers = json_object_get(manifest, "layers");

	if (!descriptor)
		return fail(e, "its manifest is neither OCI's nor Docker's version 2; "
			       "push the image again with a current tool");

	json_auto_t *config = fetch_document(source, descriptor, false, e);
	if (!config)
		return -1;

	json_t *diff_ids = oci_load_config(import, config, json_array_size(layers), e);
	if (!diff_ids)
		return -1;
	(void)snprintf(import->digest, DIGEST_SIZE, "%s", text_or_null_at(descriptor, "digest"));
	for (size_t i = 0; i < json_array_size(layers); i++) {
		if (import_layer(import, source, json_array_get(layers, i), diff_ids, i, e) < 0)
			return wrap(e, "layer %zu of %zu", i + 1, json_array_size(layers));
	}
	return 0;
}

/* A variant, such as amd64/v3, may need more than this CPU has, so it is only a fallback. */
static json_t *choose_manifest(json_t *manifests, struct err *e)
{
	scoped_buffer offered = { 0 };
	json_t *entry, *fallback = NULL;
	size_t i;

	json_array_foreach(manifests, i, entry) {
		json_t *platform = json_object_get(entry, "platform");

		if (runs_here(platform) && !text_or_null_at(platform, "variant"))
			return entry;
		if (!platform || runs_here(platform))
			fallback = fallback ?: entry;
		else if (i < PLATFORMS_SHOWN && !member_equals(platform, "os", "unknown"))
			buffer_printf(&offered, "%s%.32s/%.32s", offered.len ? ", " : "",
				      text_or_null_at(platform, "os") ?: "?",
				      text_or_null_at(platform, "architecture") ?: "?");
	}
	buffer_append_u8(&offered, '\0');
	if (!fallback)
		(void)refuse_platforms(offered.len > 1 ? (char *)offered.bytes : "no platform", e);
	return fallback;
}

int oci_import(struct import *import, struct blob_source *source, json_t *document, struct err *e)
{
	json_auto_t *current = json_incref(document);

	for (int depth = 0; json_object_get(current, "manifests"); depth++) {
		json_t *entry = choose_manifest(json_object_get(current, "manifests"), e);

		if (!entry)
			return -1;

		json_auto_t *index = current; /* owns the entry */
		current = fetch_document(source, entry, true, e);
		if (!current)
			return -1;
		if (depth == INDEX_DEPTH_MAX)
			return fail(e, "its indexes nest more than %d deep", INDEX_DEPTH_MAX);
	}
	return import_manifest(import, source, current, e);
}
