#include "sandbox/workspace/git/read_objects.h"

#include "base/channel.h"
#include "sandbox/workspace/git/refs.h"

#define MODE_OF_SUBMODULE 0160000

/* Git lists a path twice where a file and a folder take each other's place. */
static void add_difference(struct index *difference, const char *path, const char *facts)
{
	char *end;
	const unsigned old = strtoul(facts + 1, &end, 8), new = strtoul(end, NULL, 8);
	const unsigned flags = (old == MODE_OF_SUBMODULE ? 0 : old) << 16 |
			       (new == MODE_OF_SUBMODULE ? 0 : new);

	if (flags)
		index_add_path(difference, path)->flags = flags;
}

static void join_repeats(struct index *difference)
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

	/* Each is ":OLD_MODE NEW_MODE OLD_OBJECT NEW_OBJECT STATUS", and then the path. */
	struct message rest = { .bytes = records.bytes, .len = records.len };
	for (const char *facts, *name;
	     (facts = message_take_text(&rest)) && (name = message_take_text(&rest));) {
		scoped_heap char *path = path_join(top, name);

		if (index_count(difference) == ARCHIVE_ENTRIES_MAX)
			return fail(e, "its commits differ in over %d files", ARCHIVE_ENTRIES_MAX);
		add_difference(difference, path, facts);
	}
	join_repeats(difference);
	return 0;
}
