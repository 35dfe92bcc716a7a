#include "sandbox/git_config.h"

#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"

#define CONFIG_MAX (16 * MiB)
#define INCLUDE_DEPTH_MAX 10 /* as in Git */
#define LINKS_MAX 40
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

static void replace(char **text, char *by)
{
	free(*text);
	*text = by;
}

/* Like realpath(), but it adds each link that it passes, and takes what is missing as written. */
static char *resolve(const struct search *search, const char *path)
{
	scoped_heap char *left = xstrdup(path), *target = xzalloc(PATH_MAX);
	char *real = xstrdup("");
	int links = 0;

	for (char *rest = left, *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0 && *real)
			*strrchr(real, '/') = '\0';
		if (strspn(name, ".") == strlen(name) && strlen(name) <= 2)
			continue;

		scoped_heap char *next = xasprintf("%s/%s", real, name);
		const ssize_t len = readlink(next, target, PATH_MAX);
		if (len <= 0 || ++links > LINKS_MAX) {
			replace(&real, xstrdup(next));
			continue;
		}
		add(search, next);
		if (*target == '/')
			*real = '\0';
		replace(&left, xasprintf("%.*s/%s", (int)len, target, rest ?: ""));
		rest = left;
	}
	return real;
}

static char *locate(const struct search *search, const char *folder, const char *name)
{
	const bool is_in_home = strncmp(name, "~/", 2) == 0 && getenv("HOME");
	scoped_heap char *path = xasprintf("%s/%s",
					   is_in_home	? getenv("HOME") :
					   *name == '/' ? "" :
							  folder,
					   name + is_in_home);

	return resolve(search, path);
}

/* Adds what @name leads to, and returns that. */
static char *follow(const struct search *search, const char *folder, const char *name)
{
	char *real = locate(search, folder, name);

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

/* Leaves out what is not a file, since reading a FIFO would wait. */
static bool read_file(const char *folder, const char *name, struct buffer *text)
{
	scoped_heap char *path = xasprintf("%s/%s", folder, name);
	struct stat st;

	return stat(path, &st) == 0 && S_ISREG(st.st_mode) &&
	       file_read_at(AT_FDCWD, path, CONFIG_MAX, text) == 0;
}

static void read_config(const struct search *search, const char *path, const char *work_tree,
			int depth)
{
	scoped_heap char *folder = folder_of(path);
	scoped_buffer text = { 0 };

	if (depth > INCLUDE_DEPTH_MAX || !read_file("", path, &text))
		return;
	for (char *rest = (char *)text.bytes, *line; (line = strsep(&rest, "\n"));) {
		const char *hooks = value_of(line, "hooksPath"), *included = value_of(line, "path");

		if (hooks) {
			scoped_heap char *real = follow(search, work_tree, hooks);

			follow_links_in(search, real);
			/* Husky's, whose hooks call those in the folder above. */
			if (strcmp(strrchr(real, '/') ?: "", "/_") == 0)
				free(follow(search, real, ".."));
		} else if (included) {
			scoped_heap char *real = follow(search, folder, included);

			read_config(search, real, work_tree, depth + 1);
		}
	}
}

static void read_repository(const struct search *search, const char *folder, const char *work_tree)
{
	static const char *const configs[] = { "config", "config.worktree" };
	scoped_heap char *hooks = follow(search, folder, "hooks");

	follow_links_in(search, hooks);
	for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
		scoped_heap char *path = follow(search, folder, configs[i]);

		read_config(search, path, work_tree, 0);
	}
}

char *git_read_pointer(const char *folder, const char *name, const char *prefix)
{
	scoped_buffer file = { 0 };

	if (!read_file(folder, name, &file) || file.len >= PATH_MAX ||
	    strncmp((char *)file.bytes, prefix, strlen(prefix)) != 0)
		return NULL;

	const char *text = (char *)file.bytes + strlen(prefix);
	return xasprintf("%.*s", (int)strcspn(text, "\r\n"), text);
}

static char *read_pointer(const struct search *search, const char *folder, const char *name,
			  const char *prefix)
{
	scoped_heap char *text = git_read_pointer(folder, name, prefix);

	return text ? locate(search, folder, text) : NULL;
}

/* A linked work tree or a submodule has a file that says where its repository is. */
static void read_work_tree(const struct search *search, const char *work_tree)
{
	scoped_heap char *own = read_pointer(search, work_tree, ".git", "gitdir: ") ?:
					locate(search, work_tree, ".git");
	scoped_heap char *common = read_pointer(search, own, "commondir", "");

	read_repository(search, own, work_tree);
	if (common)
		read_repository(search, common, work_tree);
}

/* The host is asked, since the index may be from before a repository was made there. */
static void search_folders(const struct search *search, struct tree *host,
			   const struct index *index, const struct index *searched)
{
	for (size_t i = 0; i < index_count(index); i++) {
		const struct parcel_entry *entry = &index_at(index, i)->entry;
		const struct item *known = searched ? index_find(searched, entry->path) : NULL;

		if (entry->header.type != PARCEL_FOLDER ||
		    (known && known->entry.header.type == PARCEL_FOLDER))
			continue;

		scoped_heap char *within = xasprintf("%s%s", i ? entry->path : "", i ? "/" : "");
		scoped_heap char *git = xasprintf("%s.git", within),
				 *head = xasprintf("%sHEAD", within);
		scoped_heap char *path = xasprintf("%s%s", search->root, git),
				 *folder = folder_of(path);
		if (tree_has(host, git))
			read_work_tree(search, folder);
		if (tree_has(host, head)) /* as a bare one runs its hooks */
			read_repository(search, folder, folder);
	}
}

void git_config_find_named(struct tree *host, const struct index *sent, const struct index *arrived,
			   struct index *named)
{
	scoped_heap char *link = xasprintf("/proc/self/fd/%d", host->root),
			 *real_root = realpath(link, NULL);
	scoped_heap char *prefix = xasprintf("%s/", real_root ?: link);
	const struct search search = { prefix, named };

	search_folders(&search, host, sent, NULL);
	search_folders(&search, host, arrived, sent);
}
