#include "sandbox/workspace/git/read_objects.h"

#include <unistd.h>

#include "sandbox/workspace/git/refs.h"

#define BATCH_HEADER_MAX 32
#define NO_OBJECT ".."
#define MODE_OF_SUBMODULE 0160000

/* A path with a line break gets a name that no object has. */
void git_name_path(struct buffer *names, const char *tree, const char *path)
{
	if (!strpbrk(path, "\r\n"))
		buffer_printf(names, "%s:%s\n", tree, path);
	else
		buffer_printf(names, NO_OBJECT "\n");
}

/* Git gives "SIZE TYPE", the content and an empty line; or else the name and why it has none. */
static int parse_object(int output, size_t name_len, struct git_object *object)
{
	const off_t at = lseek(output, 0, SEEK_CUR);
	char header[BATCH_HEADER_MAX] = "", *end;

	(void)!pread(output, header, sizeof(header) - 1, at);
	if (*header != '\t') {
		(void)!pread(output, header, sizeof(header) - 1, at + (off_t)name_len);
		lseek(output, (off_t)(name_len + strcspn(header, "\n") + 1), SEEK_CUR);
		return 0;
	}

	struct blob *blob = &object->blob;
	blob->fd = output;
	blob->size = strtoull(header, &end, 10);
	blob->offset = lseek(output, (off_t)strcspn(header, "\n") + 1, SEEK_CUR);
	object->type = strncmp(end, " blob", strlen(" blob")) == 0 ? ARCHIVE_FILE : ARCHIVE_DIR;
	if (archive_copy(output, -1, blob->size, &blob->hash) < 0)
		return -1;
	lseek(output, 1, SEEK_CUR);
	return 0;
}

struct git_object *git_read_objects(const struct repository *repository, const struct buffer *names,
				    struct blobs *owner, struct err *e)
{
	struct git_call call = GIT("cat-file", "--batch=\t%(objectsize) %(objecttype)");
	struct buffer objects = { 0 };

	call.input = names;

	const int output = names->len ? blobs_own(owner, git_run(repository, call, e)) : 0;
	if (output < 0)
		return NULL;
	buffer_reserve(&objects, 1); /* so that an empty array is not NULL */
	for (size_t at = 0, len; at < names->len; at += len + 1) {
		const uint8_t *name = names->bytes + at;
		struct git_object object = { .type = ABSENT };

		len = (uint8_t *)memchr(name, '\n', names->len - at) - name;
		if (parse_object(output, len, &object) < 0) {
			(void)fail_errno(e, "read the output of git cat-file");
			buffer_free(&objects);
			break;
		}
		buffer_append(&objects, &object, sizeof(object));
	}
	return (struct git_object *)objects.bytes;
}

/* Each record is "MODE TYPE OBJECT", a tab and the path. A submodule has nothing to read. */
static int list_tree(const struct repository *repository, const char *commit, struct index *tree,
		     struct err *e)
{
	scoped_buffer records = { 0 };

	if (git_read(repository, GIT("ls-tree", "-r", "-t", "-z", "--full-tree", commit), &records,
		     e) < 0)
		return -1;
	for_each_string(record, &records) {
		scoped_heap char *copy = xstrdup(record);
		char *path = copy;
		const char *fields = strsep(&path, "\t"), *object = strrchr(fields, ' ');

		if (index_count(tree) == ARCHIVE_ENTRIES_MAX)
			return fail(e, "commit %s has over %d files", commit, ARCHIVE_ENTRIES_MAX);
		if (path && object && !strstr(fields, " commit "))
			index_add_pair(tree, path, object + 1);
	}
	index_sort(tree);
	return 0;
}

/* Given "COMMIT:PATH", Git would read the folder anew for each path. */
struct git_object *git_read_paths(const struct repository *repository, const char *commit,
				  const struct buffer *paths, struct blobs *owner, struct err *e)
{
	scoped_buffer names = { 0 };
	scoped_index tree = { 0 };

	if (commit && paths->len && list_tree(repository, commit, &tree, e) < 0)
		return NULL;
	for_each_string(path, paths) {
		const struct item *item = index_find(&tree, path);

		buffer_printf(&names, "%s\n", item ? item->entry.target : NO_OBJECT);
	}
	return git_read_objects(repository, &names, owner, e);
}

/* Git lists a path twice where a file and a folder take each other's place. */
static void add_difference(struct index *difference, const char *path, const char *fields)
{
	char *end;
	const unsigned old = strtoul(fields + 1, &end, 8), new = strtoul(end, NULL, 8);
	const unsigned flags = (old == MODE_OF_SUBMODULE ? 0 : old) << 16 |
			       (new == MODE_OF_SUBMODULE ? 0 : new);

	if (flags)
		index_add_path(difference, path)->flags = flags;
}

static void merge_repeats(struct index *difference)
{
	index_sort(difference);
	for (size_t i = index_count(difference); i-- > 1;) {
		struct item *item = index_at(difference, i);

		if (strcmp(item[-1].entry.path, item->entry.path) == 0)
			item[-1].flags |= item->flags;
	}
	index_drop_repeats(difference, ABSENT);
}

int difference_read(const struct repository *repository, const char *top, const char *old,
		    const char *new, struct index *difference, struct err *e)
{
	scoped_buffer records = { 0 };

	if (objects_match(old, new))
		return 0;
	if (git_read(repository,
		     GIT("diff-tree", "-r", "-t", "-z", "--no-renames", git_tree_or_empty(old, new),
			 git_tree_or_empty(new, old), "--"),
		     &records, e) < 0)
		return -1;

	/* Each record is ":OLD_MODE NEW_MODE OLD_OBJECT NEW_OBJECT STATUS", and then the path. */
	for (const char *fields, *name = NULL;
	     (fields = strings_next(&records, name)) && (name = strings_next(&records, fields));) {
		scoped_heap char *path = path_join(top, name);

		if (index_count(difference) == ARCHIVE_ENTRIES_MAX)
			return fail(e, "its commits differ in over %d files", ARCHIVE_ENTRIES_MAX);
		add_difference(difference, path, fields);
	}
	merge_repeats(difference);
	return 0;
}
