/* The state and the steps of an import: a source fills the tree, which is then written as ext4. */
#pragma once

#include <jansson.h>

#include "sandbox/importer/digest.h"
#include "sandbox/importer/rootfs_tree.h"

#define BLOCK_SIZE (4 * KiB)

struct import {
	int dir; /* for the results, and for scratch files */
	uint64_t size_max;

	struct tree tree;
	int spool; /* a scratch file with all files' content, each block-aligned */
	uint64_t spool_size;
	uint64_t archive_size; /* of all archives so far, decompressed */
	bool has_named_acl_entries;

	json_t *settings;	  /* the "config" object of an OCI configuration, or NULL */
	char digest[DIGEST_SIZE]; /* of that configuration, or empty */
};

/* Returns an unlinked file in the import's directory. */
int import_scratch_file(const struct import *import, struct err *e);

must_check int import_check_size(const struct import *import, uint64_t size, struct err *e);

/* The sources. Each takes what follows its prefix. */
must_check int import_dir(struct import *import, const char *path, struct err *e);
must_check int import_tarball(struct import *import, const char *path, struct err *e);
must_check int import_oci_layout(struct import *import, const char *path_and_tag, struct err *e);
must_check int import_docker_archive(struct import *import, const char *path_and_tag,
				     struct err *e);
must_check int import_registry(struct import *import, const char *reference, struct err *e);

/* Takes @fd, a tar archive. @diff_id is its uncompressed digest, or NULL for a whole root. */
must_check int layer_apply(struct import *import, int fd, const char *diff_id, struct err *e);

/* Writes the tree as an ext4 file system that is just large enough. A guest grows it. */
must_check int ext4_write(struct import *import, struct err *e);

/* Opens a file to read through once, or standard input for "-". */
int import_open_input(const char *path, struct err *e);

/* Cuts "PATH:TAG" down to the path, and returns the tag or NULL. Both may have colons. */
char *import_split_tag(char *path_and_tag);
