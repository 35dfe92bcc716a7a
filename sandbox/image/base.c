#include "sandbox/image/base.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "proto/importer.h"
#include "sandbox/store/store.h"

#define NAME_PUNCTUATION "._-:/@[]"
#define SLASH_IN_FOLDER '%'

static const struct {
	const char *noun, *shelf, *description;
	int version;
} kinds[] = {
	[ORIGIN_IMAGE] = { "image", "images", IMAGE_DESCRIPTION, IMAGE_VERSION },
	[ORIGIN_TEMPLATE] = { "template", "templates", "template.json", TEMPLATE_VERSION },
};

const char *origin_noun(enum origin_kind kind)
{
	return kinds[kind].noun;
}

const char *origin_shelf(enum origin_kind kind)
{
	return kinds[kind].shelf;
}

const char *origin_description(enum origin_kind kind)
{
	return kinds[kind].description;
}

static char *translated(const char *text, char from, char to)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strchr(at, from));)
		*at = to;
	return copy;
}

char *origin_folder_name(enum origin_kind kind, const char *name, struct err *e)
{
	bool is_valid = strlen(name) <= ORIGIN_NAME_MAX &&
			(isalnum((unsigned char)*name) || *name == '[');

	for (const char *at = name; *at; at++)
		is_valid &= isalnum((unsigned char)*at) || strchr(NAME_PUNCTUATION, *at);
	if (is_valid)
		return translated(name, '/', SLASH_IN_FOLDER);
	(void)fail(e, "'%s' cannot name %s; use up to %d letters, digits and %s, first a letter",
		   name, kind == ORIGIN_IMAGE ? "an image" : "a template", ORIGIN_NAME_MAX,
		   NAME_PUNCTUATION);
	return NULL;
}

char *origin_name_of_folder(const char *folder_name)
{
	return translated(folder_name, SLASH_IN_FOLDER, '/');
}

static int origin_missing(enum origin_kind kind, const char *name, struct err *e)
{
	(void)fail(e, "there is no %s '%s'; see 'wick %s ls'", origin_noun(kind), name,
		   origin_noun(kind));
	e->errnum = ENOENT;
	return -1;
}

int origin_check_exists(enum origin_kind kind, const char *name, struct err *e)
{
	scoped_heap char *folder_name = origin_folder_name(kind, name, e);
	scoped_heap char *in_store = xasprintf("%s/%s", origin_shelf(kind), folder_name ?: "");
	scoped_heap char *path = store_path(in_store);

	return folder_name && path && access(path, F_OK) == 0 ? 0 : origin_missing(kind, name, e);
}

json_t *origin_read_description(int folder, enum origin_kind kind, struct err *e)
{
	scoped_heap char *remover = xasprintf("wick %s rm", origin_noun(kind));

	return store_read_description(folder, origin_description(kind), kinds[kind].version,
				      remover, e);
}

static int open_disk(struct origin *origin, struct err *e)
{
	if (origin->disk_is_built_in) {
		origin->disk = installed_open("guest/base.ext4", e);
		return origin->disk < 0 ? -1 : 0;
	}
	origin->disk = openat(origin->folder, IMAGE_DISK, O_RDONLY | O_CLOEXEC);
	return origin->disk < 0 ? fail(e, "open the disk of %s: %s; make it again", origin->title,
				       strerror(errno)) :
				  0;
}

int origin_open(struct origin *origin, enum origin_kind kind, const char *name, struct err *e)
{
	scoped_heap char *folder_name = origin_folder_name(kind, name, e);
	scoped_fd shelf = folder_name ? store_open(origin_shelf(kind), e) : -1;

	if (shelf < 0)
		return -1;
	origin->folder = folder_hold(shelf, folder_name);
	if (origin->folder < 0)
		return errno == ENOENT ? origin_missing(kind, name, e) :
					 fail_errno(e, "open %s '%s'", origin_noun(kind), name);
	origin->title = xasprintf("%s '%s'", origin_noun(kind), name);
	origin->settings = origin_read_description(origin->folder, kind, e);
	if (!origin->settings)
		return wrap(e, "open %s", origin->title);
	origin->disk_is_built_in = json_is_null(json_object_get(origin->settings, "image"));
	return open_disk(origin, e);
}

int origin_open_built_in(struct origin *origin, struct err *e)
{
	origin->title = xstrdup("the built-in image");
	origin->disk_is_built_in = true;
	origin->folder = store_open(STORE_BUILT_IN, e);
	return origin->folder < 0 ? -1 : open_disk(origin, e);
}

void origin_close(struct origin *origin)
{
	fd_drop(&origin->folder);
	fd_drop(&origin->disk);
	json_decref(origin->settings);
	free(origin->title);
	*origin = (struct origin)ORIGIN_INIT;
}

int origin_commit(struct draft *draft, enum origin_kind kind, const char *name, struct err *e)
{
	scoped_heap char *folder_name = origin_folder_name(kind, name, e);
	scoped_fd shelf = folder_name ? store_open(origin_shelf(kind), e) : -1;

	return shelf < 0 ? -1 : draft_commit(draft, shelf, folder_name, e);
}

int origin_remove(enum origin_kind kind, const char *name, struct err *e)
{
	scoped_heap char *folder_name = origin_folder_name(kind, name, e);
	scoped_fd shelf = folder_name ? store_open(origin_shelf(kind), e) : -1;

	return shelf < 0 ? -1 : folder_retire(shelf, folder_name, e);
}
