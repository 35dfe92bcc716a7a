/*
 * What a sandbox starts from: an image, or a template, which is an image with a size and commands
 * that prepare it. Each is a folder with a disk, a description, and a snapshot for each size.
 */
#pragma once

#include <jansson.h>

#include "sandbox/store/staging.h"

#define ORIGIN_NAME_MAX 255
#define TEMPLATE_VERSION 1

enum origin_kind { ORIGIN_IMAGE, ORIGIN_TEMPLATE };

struct origin {
	char *title; /* for messages */
	int folder, disk;
	bool disk_is_built_in;
	json_t *settings;
};

#define ORIGIN_INIT { .folder = -1, .disk = -1 }

const char *origin_noun(enum origin_kind kind);
/* The store's folder for this kind, and the file that describes one. */
const char *origin_shelf(enum origin_kind kind);
const char *origin_description(enum origin_kind kind);

/* Checks a name, and returns that of its folder. */
char *origin_folder_name(enum origin_kind kind, const char *name, struct err *e);
char *origin_name_of_folder(const char *folder_name);

/* Fails with ENOENT if there is none of that name. Close the origin whatever the result. */
must_check int origin_open(struct origin *origin, enum origin_kind kind, const char *name,
			   struct err *e);
must_check int origin_open_built_in(struct origin *origin, struct err *e);
void origin_close(struct origin *origin);
#define scoped_origin scoped(origin_close) struct origin

must_check int origin_check_exists(enum origin_kind kind, const char *name, struct err *e);

json_t *origin_read_description(int folder, enum origin_kind kind, struct err *e);

must_check int origin_commit(struct draft *draft, enum origin_kind kind, const char *name,
			     struct err *e);
/* Its disk lives on for the templates and sandboxes that use it. */
must_check int origin_remove(enum origin_kind kind, const char *name, struct err *e);
