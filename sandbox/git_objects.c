#include "sandbox/git_objects.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/folder.h"
#include "sandbox/git_guard.h"
#include "sandbox/merge.h"
#include "sandbox/version.h"

#define QUARANTINE "tmp_objdir-wick-XXXXXX" /* `git gc` removes one that a kill has left */
#define MISSING " missing"

/* Its path in a folder of objects; or NULL. */
static const char *as_object(const struct item *item)
{
	static const char *const patterns[] = { "[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/*.pack",
						"pack/*.idx" };

	if (version_of(item).type != PARCEL_FILE || !path_is_beneath(item->entry.path, GIT_OBJECTS))
		return NULL;

	const char *path = item->entry.path + strlen(GIT_OBJECTS "/");
	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (fnmatch(patterns[i], path, FNM_PATHNAME) == 0)
			return path;
	}
	return NULL;
}

bool git_objects_have_arrived(const struct index *arrived)
{
	for (size_t i = 0; i < index_count(arrived); i++) {
		if (as_object(index_at(arrived, i)))
			return true;
	}
	return false;
}

static int fill(const struct repository *repository, const char *quarantine,
		const struct index *arrived, int parcel, struct err *e)
{
	scoped_fd folder = open(quarantine, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	uint64_t size = 0;

	if (folder < 0 || (geteuid() == 0 &&
			   fchown(folder, repository->owner.st_uid, repository->owner.st_gid) < 0))
		return fail_errno(e, "open %s", quarantine);

	scoped_tree tree = merge_tree(folder);
	for (size_t i = 0; i < index_count(arrived); i++) {
		const struct item *item = index_at(arrived, i);
		const struct parcel_entry entry = { { PARCEL_FILE, .mode = 0400,
						      .size = item->entry.header.size },
						    as_object(item),
						    "" };

		if (!entry.path)
			continue;
		size += entry.header.size; /* which hard links could multiply */
		if (size > repository->size_max)
			return fail(e, "Git's objects are more than the sandbox's disk can hold");
		if (lseek(parcel, (off_t)item->offset, SEEK_SET) < 0 ||
		    tree_put(&tree, &entry, parcel) < 0)
			return fail_errno(e, "write to %s", quarantine);
	}
	return 0;
}

static int list_missing(const struct repository *repository, const char *quarantine,
			struct buffer *names, struct err *e)
{
	struct git_call list = GIT("cat-file", "--batch-all-objects",
				   "--batch-check=%(objectname)");
	struct git_call check = GIT("cat-file", "--batch-check=present");
	scoped_buffer answers = { 0 };

	list.objects = quarantine;

	scoped_fd all = check.input = repository_run(repository, list, e);
	if (all < 0 || repository_read(repository, check, &answers, e) < 0)
		return -1;
	for (char *rest = (char *)answers.bytes, *line; (line = strsep(&rest, "\n"));) {
		const char *end = strstr(line, MISSING);

		if (end)
			buffer_printf(names, "%.*s\n", (int)(end - line), line);
	}
	return 0;
}

static int take_missing(const struct repository *repository, const char *quarantine, struct err *e)
{
	struct git_call pack = GIT("pack-objects", "--quiet", "--stdout");
	struct git_call take = GIT("index-pack", "--stdin");
	scoped_buffer names = { 0 };

	if (list_missing(repository, quarantine, &names, e) < 0)
		return -1;
	if (!names.len)
		return 0;
	pack.objects = quarantine;

	scoped_fd list = pack.input = file_in_memory(names.bytes, names.len);
	if (list < 0)
		return fail_errno(e, "list Git's objects");

	scoped_fd packed = take.input = repository_run(repository, pack, e);
	return packed >= 0 && repository_try(repository, take, e) ? 0 : -1;
}

int git_objects_import(const struct repository *repository, const struct index *arrived, int parcel,
		       struct err *e)
{
	scoped_heap char *quarantine = xasprintf("%s/objects/" QUARANTINE, repository->common);

	if (!git_objects_have_arrived(arrived))
		return 0;
	if (!mkdtemp(quarantine))
		return fail_errno(e, "write to %s/objects", repository->common);

	const int result = fill(repository, quarantine, arrived, parcel, e) ?:
				   take_missing(repository, quarantine, e);
	folder_remove(AT_FDCWD, quarantine, 2);
	return result;
}
