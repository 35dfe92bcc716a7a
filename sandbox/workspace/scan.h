/* Lists the files of the host's folder that a guest may have, and packs them. */
#pragma once

#include "sandbox/workspace/baseline.h"
#include "sandbox/workspace/blobs.h"
#include "sandbox/workspace/change_list.h"
#include "sandbox/workspace/secrets.h"

/* The flags of a scan's items. */
enum {
	SCAN_GENERATED = 1,	    /* its content is in scan.generated, and it has its hash */
	SCAN_LEFTOVER = 2,	    /* a temporary file of a write-back that was killed */
	SCAN_CREDENTIAL = 4,	    /* it is withheld for its name */
	SCAN_HAS_SECRET = 8,	    /* it is withheld for its content */
	SCAN_CLEANED = 16,	    /* it is sent without its credentials */
	SCAN_COMMITTED_SECRET = 32, /* on a ".git" that is withheld */
	SCAN_REQUIRED = 64,	    /* nothing is sent unless this can be */
	SCAN_TRACKED = 128,	    /* by Git; set only on a file that may be withheld */
	SCAN_WITHHELD = SCAN_CREDENTIAL | SCAN_HAS_SECRET | SCAN_COMMITTED_SECRET,
};

struct scan {
	/* The caller sets these, which are borrowed. */
	int dir;
	const char *root, *excludes, *includes;
	const struct secrets *secrets;
	struct baseline *baseline; /* what the guest has */
	struct blobs *blobs;
	bool is_first; /* otherwise the guest has its repositories, and they are not listed */

	struct tree host;
	/* An item's target is the absolute path of its source, unless that is its own path. */
	struct index found;
	int generated; /* or 0 */
};

/* Close the scan whatever the result. */
must_check int scan_dir(struct scan *scan, struct err *e);
void scan_close(struct scan *scan);
#define scoped_scan scoped(scan_close) struct scan

/* These leave the scan unsorted. The first adds @source and all that lies beneath it. */
must_check int scan_add_tree(struct scan *scan, const char *source, const char *path,
			     struct err *e);
struct item *scan_add_generated(struct scan *scan, const char *path, const void *bytes, size_t len,
				struct err *e);

bool scan_is_included(const struct scan *scan, const char *path);
/* Whether the host has the path and the guest is not to have it. */
bool scan_is_left_out(const struct scan *scan, const char *path);
/* Whether the item is surely @file's base. A file that was only touched is not. */
bool scan_is_as_base(const struct item *item, const struct file *file);
/*
 * Lists what is newly withheld, and marks it so in the baseline. Each leftover enters the baseline
 * as if the guest had been sent it and had deleted it, so that the next write-back deletes it.
 */
void scan_report(const struct scan *scan, struct changes *changes);

/* Writes an archive from the items of a scan. */
struct scan_packer {
	struct scan *scan;
	struct pack_options options;
	struct packer packer;
	uint64_t began;
	struct index packed; /* each with its hash, and with its stamp if that is reliable */
};

/* Returns the archive, which is a new temporary file that the scan's blobs own; or -1. */
int scan_packer_begin(struct scan_packer *packer, struct scan *scan, uint64_t size_max,
		      struct err *e);
must_check int scan_packer_add(struct scan_packer *packer, const struct item *item, struct err *e);
void scan_packer_free(struct scan_packer *packer);
#define scoped_scan_packer scoped(scan_packer_free) struct scan_packer
