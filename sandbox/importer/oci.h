/* Reads OCI and Docker indexes, manifests and configurations, from any source of blobs. */
#pragma once

#include "base/json.h"
#include "sandbox/importer/import.h"

#define DOCUMENT_MAX (16 * MiB)

struct descriptor {
	const char *digest;
	uint64_t size;
};

struct blob_source {
	/* Returns a regular file. The caller checks its size and digest. */
	int (*open)(struct blob_source *source, const struct descriptor *blob, bool is_manifest,
		    struct err *e);
};

/* Reads a JSON file, and checks it against @digest unless that is NULL. */
json_t *oci_read_document(int fd, const char *digest, struct err *e);

/* Imports what a manifest describes, or what an index has for this machine. */
must_check int oci_import(struct import *import, struct blob_source *source, json_t *document,
			  struct err *e);

/* Checks a configuration, keeps its settings, and returns the diff ids of its layers. */
json_t *oci_load_config(struct import *import, json_t *config, size_t layer_count, struct err *e);

/* Takes @fd, which holds layer @index of those in @diff_ids. */
must_check int oci_apply_layer(struct import *import, int fd, json_t *diff_ids, size_t index,
			       struct err *e);
