/*
 * What a sandbox starts from: an image, or a template, which is an image with a size and commands
 * that prepare it. Each is a folder with a disk, a description, and a snapshot for each size.
 */
#pragma once

#include <jansson.h>

#include "sandbox/store/staging.h"

#define BASE_NAME_MAX 255
#define TEMPLATE_VERSION 1

enum base_kind { BASE_IMAGE, BASE_TEMPLATE };

struct base {
	char *title; /* for messages */
	int dir, disk;
	bool disk_is_built_in;
	json_t *settings;
};

#define BASE_INIT { .dir = -1, .disk = -1 }

const char *base_noun(enum base_kind kind);
/* The store's folder for this kind, and the file that describes one. */
const char *base_store_dir(enum base_kind kind);
const char *base_description(enum base_kind kind);

/* Checks a name, and returns that of its folder. */
char *base_dir_name(enum base_kind kind, const char *name, struct err *e);
char *base_name_of_dir(const char *dir_name);

/* Fails with ENOENT if there is none of that name. Close the origin whatever the result. */
must_check int base_open(struct base *base, enum base_kind kind, const char *name, struct err *e);
must_check int base_open_built_in(struct base *base, struct err *e);
void base_close(struct base *base);
#define scoped_base scoped(base_close) struct base

must_check int base_check_exists(enum base_kind kind, const char *name, struct err *e);

json_t *base_read_description(int dir, enum base_kind kind, struct err *e);

must_check int base_commit(struct staging *staging, enum base_kind kind, const char *name,
			   struct err *e);
/* Its disk lives on for the templates and sandboxes that use it. */
must_check int base_remove(enum base_kind kind, const char *name, struct err *e);
