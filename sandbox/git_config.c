#include "sandbox/git_config.h"

#include <fcntl.h>
#include <libgen.h>

#include "base/file.h"
#include "base/folder.h"

#define CONFIG_MAX (16 * MiB)
#define INCLUDE_DEPTH_MAX 10 /* as in Git */
#define SPACE " \t\r"

struct search {
	char *root; /* absolute, with its last '/' */
	struct index *named;
};

static char *folder_of(const char *path)
{
	scoped_heap char *copy = xstrdup(path);

	return xstrdup(dirname(copy));
}

/* Like realpath(), but what does not exist yet is taken as it is written. */
static char *resolve(const char *path)
{
	char *real = realpath(path, NULL);

	if (real || strcmp(path, "/") == 0)
		return real ?: xstrdup(path);

	scoped_heap char *copy = xstrdup(path), *folder = folder_of(path);
	scoped_heap char *real_folder = resolve(folder);
	const char *name = basename(copy);
	return strcmp(name, "..") == 0 ? folder_of(real_folder) :
	       strcmp(name, ".") == 0  ? xstrdup(real_folder) :
					 xasprintf("%s/%s", real_folder, name);
}

static void add(const struct search *search, const char *absolute)
{
	struct parcel_entry entry = { { PARCEL_FILE }, .target = "" };

	if (strncmp(absolute, search->root, strlen(search->root)) != 0)
		return;

	scoped_heap char *path = xstrdup(absolute + strlen(search->root));
	entry.path = path;
	for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
		*end = '\0';
		index_add(search->named, &entry);
		entry.header.type = PARCEL_FOLDER;
	}
}

/* Adds @name and where its links lead, and returns the latter. */
static char *follow(const struct search *search, const char *folder, const char *name)
{
	const bool is_in_home = strncmp(name, "~/", 2) == 0 && getenv("HOME");
	scoped_heap char *path = xasprintf("%s/%s",
					   is_in_home	? getenv("HOME") :
					   *name == '/' ? "" :
							  folder,
					   name + (is_in_home ? 2 : *name == '/'));
	char *real = resolve(path);

	add(search, path);
	add(search, real);
	return real;
}

static void follow_links_in(const struct search *search, const char *folder)
{
	scoped_listing *listing = listing_open(AT_FDCWD, folder);

	for (const char *name; (name = listing_next(listing));)
		free(follow(search, folder, name));
}

/* The value if @line sets @key, in any section; or NULL. */
static char *value_of(char *line, const char *key)
{
	line += strspn(line, SPACE);
	if (*line == '[' && strchr(line, ']'))
		line = strchr(line, ']') + 1;
	line += strspn(line, SPACE);
	if (strncasecmp(line, key, strlen(key)) != 0)
		return NULL;
	line += strlen(key) + strspn(line + strlen(key), SPACE);
	if (*line++ != '=')
		return NULL;
	line += strspn(line, SPACE);

	const bool is_quoted = *line == '"';
	size_t len = strcspn(line += is_quoted, is_quoted ? "\"" : "#;");
	while (!is_quoted && len && strchr(SPACE, line[len - 1]))
		len--;
	line[len] = '\0';
	return len && len < PATH_MAX ? line : NULL;
}

static void read_config(const struct search *search, const char *path, const char *work_tree,
			int depth)
{
	scoped_heap char *folder = folder_of(path);
	scoped_buffer text = { 0 };
	struct stat st;

	if (depth > INCLUDE_DEPTH_MAX || stat(path, &st) < 0 || !S_ISREG(st.st_mode) ||
	    file_read_at(AT_FDCWD, path, CONFIG_MAX, &text) < 0)
		return;
	for (char *rest = (char *)text.bytes, *line; (line = strsep(&rest, "\n"));) {
		const char *hooks = value_of(line, "hooksPath"), *included = value_of(line, "path");

		if (hooks) {
			scoped_heap char *real = follow(search, work_tree, hooks);

			follow_links_in(search, real);
			/* Husky's, whose hooks call those in the folder above. */
			if (strcmp(strrchr(real, '/'), "/_") == 0)
				free(follow(search, real, ".."));
		} else if (included) {
			scoped_heap char *real = follow(search, folder, included);

			read_config(search, real, work_tree, depth + 1);
		}
	}
}

void git_config_find_named(int root, const struct index *sent, struct index *named)
{
	scoped_heap char *link = xasprintf("/proc/self/fd/%d", root), *real_root = resolve(link);
	scoped_heap char *prefix = xasprintf("%s/", real_root);
	const struct search search = { prefix, named };

	for (size_t i = 0; i < index_count(sent); i++) {
		const struct item *item = index_at(sent, i);

		if (!item->is_guarded)
			continue;

		scoped_heap char *path = xasprintf("%s%s", prefix, item->entry.path);
		scoped_heap char *repository = folder_of(path), *work_tree = folder_of(repository);
		if (item->entry.header.type == PARCEL_SYMLINK) {
			scoped_heap char *real = follow(&search, "", path);

			follow_links_in(&search, real);
		}
		if (strncmp(strrchr(path, '/'), "/config", strlen("/config")) == 0)
			read_config(&search, path, work_tree, 0);
	}
	index_sort(named);
	/* What is both named and on the way to another is named. */
	for (size_t i = 0; i < index_count(named); i++) {
		const struct parcel_entry *entry = &index_at(named, i)->entry;

		if (entry->header.type == PARCEL_FILE)
			index_find(named, entry->path)->entry.header.type = PARCEL_FILE;
	}
}
