#include "sandbox/image/base.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "base/json.h"
#include "proto/importer.h"

#define NAME_PUNCTUATION "._-:/@[]"
#define SLASH_IN_DIR '%'

static const struct {
	const char *noun, *parent, *description;
	int version;
} kinds[] = {
	[BASE_IMAGE] = { "image", "images", IMAGE_DESCRIPTION, IMAGE_VERSION },
	[BASE_TEMPLATE] = { "template", "templates", TEMPLATE_DESCRIPTION, TEMPLATE_VERSION },
};

const char *base_store_dir(enum base_kind kind)
{
	return kinds[kind].parent;
}

static char *replace_char(const char *text, char from, char to)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strchr(at, from));)
		*at = to;
	return copy;
}

char *base_dir_name(enum base_kind kind, const char *name, struct err *e)
{
	bool is_valid = strlen(name) <= BASE_NAME_MAX &&
			(isalnum((unsigned char)*name) || *name == '[');

	for (const char *at = name; *at; at++)
		is_valid &= isalnum((unsigned char)*at) || strchr(NAME_PUNCTUATION, *at);
	if (is_valid)
		return replace_char(name, '/', SLASH_IN_DIR);
	return fail_null(e, ERR_INVALID,
			 "'%s' cannot name %s; use up to %d letters, digits and %s, first a letter",
			 name, kind == BASE_IMAGE ? "an image" : "a template", BASE_NAME_MAX,
			 NAME_PUNCTUATION);
}

char *base_name_of_dir(const char *dir_name)
{
	return replace_char(dir_name, SLASH_IN_DIR, '/');
}

static int fail_missing(enum base_kind kind, const char *name, struct err *e)
{
	return fail_not_found(e, "there is no %s '%s'; see 'wick %s ls'", kinds[kind].noun, name,
			      kinds[kind].noun);
}

/* Returns the store's folder for this kind, and sets the name that the base has in it. */
static int open_parent(enum base_kind kind, const char *name, char **dir_name, struct err *e)
{
	*dir_name = base_dir_name(kind, name, e);
	if (!*dir_name)
		return -1;
	return store_open(base_store_dir(kind), e);
}

int base_check_exists(enum base_kind kind, const char *name, struct err *e)
{
	scoped_heap char *dir_name = base_dir_name(kind, name, e);
	scoped_heap char *in_store = xasprintf("%s/%s", base_store_dir(kind), dir_name ?: "");
	scoped_heap char *path = store_path(in_store);

	return dir_name && path && access(path, F_OK) == 0 ? 0 : fail_missing(kind, name, e);
}

json_t *base_read_description(int dir, enum base_kind kind, struct err *e)
{
	scoped_heap char *remover = xasprintf("wick %s rm", kinds[kind].noun);

	return store_read_description(dir, kinds[kind].description, kinds[kind].version, remover,
				      e);
}

static int open_disk(struct base *base, struct err *e)
{
	if (base->disk_is_built_in) {
		base->disk = installed_open("guest/base.ext4", e);
		return base->disk < 0 ? -1 : 0;
	}
	base->disk = openat(base->dir, IMAGE_DISK, O_RDONLY | O_CLOEXEC);
	if (base->disk < 0)
		return fail(e, "open the disk of %s: %s; make it again", base->title,
			    strerror(errno));
	return 0;
}

int base_open(struct base *base, enum base_kind kind, const char *name, struct err *e)
{
	scoped_heap char *dir_name = NULL;
	scoped_fd parent = open_parent(kind, name, &dir_name, e);

	if (parent < 0)
		return -1;
	base->dir = store_dir_hold(parent, dir_name);
	if (base->dir < 0 && errno == ENOENT)
		return fail_missing(kind, name, e);
	if (base->dir < 0)
		return fail_errno(e, "open %s '%s'", kinds[kind].noun, name);
	base->title = xasprintf("%s '%s'", kinds[kind].noun, name);
	base->settings = base_read_description(base->dir, kind, e);
	if (!base->settings)
		return wrap(e, "open %s", base->title);
	base->disk_is_built_in = json_is_null(json_object_get(base->settings, "image"));
	return open_disk(base, e);
}

int base_open_built_in(struct base *base, struct err *e)
{
	base->title = xstrdup("the built-in image");
	base->disk_is_built_in = true;
	base->dir = store_open(STORE_BUILT_IN, e);
	if (base->dir < 0)
		return -1;
	return open_disk(base, e);
}

void base_close(struct base *base)
{
	fd_drop(&base->dir);
	fd_drop(&base->disk);
	json_decref(base->settings);
	free(base->title);
	*base = (struct base)BASE_INIT;
}

int base_commit(struct staging *staging, enum base_kind kind, const char *name, struct err *e)
{
	scoped_heap char *dir_name = NULL;
	scoped_fd parent = open_parent(kind, name, &dir_name, e);

	if (parent < 0)
		return -1;
	return staging_commit(staging, parent, dir_name, e);
}

int base_remove(enum base_kind kind, const char *name, struct err *e)
{
	scoped_heap char *dir_name = NULL;
	scoped_fd parent = open_parent(kind, name, &dir_name, e);

	if (parent < 0)
		return -1;
	if (store_dir_remove(parent, dir_name, e) == 0)
		return 0;
	return e->errnum == ENOENT ? fail_missing(kind, name, e) : -1;
}

bool base_has_commands(const struct base *base)
{
	return json_array_size(json_object_get(base->settings, "setup")) ||
	       text_or_null_at(base->settings, "start");
}
