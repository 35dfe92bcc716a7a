/*
 * What a sandbox starts from: an image, or a template, which is an image with a size and commands
 * that prepare it. Each is a folder with a disk, a description, and a snapshot for each size.
 */
#pragma once

#include "sandbox/store/staging.h"
#include "sandbox/template.h"

#define TEMPLATE_DESCRIPTION "template.json"
#define TEMPLATE_VERSION 1
/* Begins the source, and the usual name, of an image that is made from Debian's packages. */
#define IMAGE_BUILT_IN "builtin:"

struct base {
	char *title; /* for messages */
	int dir, disk;
	bool disk_is_built_in;
	json_t *settings;
};

#define BASE_INIT { .dir = -1, .disk = -1 }

/* Checks a name, and returns its folder's name. */
char *base_dir_name(enum base_kind kind, const char *name, struct err *e);
char *base_name_of_dir(const char *dir_name);

/* Fails with ERR_NOT_FOUND if there is none of that name. Close the base whatever the result. */
must_check int base_open(struct base *base, enum base_kind kind, const char *name, struct err *e);
must_check int base_open_built_in(struct base *base, struct err *e);
/* Opens an image, or pulls the name from a registry. NULL means the built-in image. */
must_check int base_open_or_pull(struct base *base, const char *name, struct err *e);
void base_close(struct base *base);
#define scoped_base scoped(base_close) struct base

json_t *base_read_description(int dir, enum base_kind kind, struct err *e);

/* Whether a template runs commands before it is saved. An image has none. */
bool base_has_commands(const struct base *base);
