#include "cli/changes.h"

#include "cli/print.h"
#include "sandbox/outcome.h"

#define CHANGES_SHOWN_MAX 100 /* of each kind */
#define CHANGES_LISTED_MAX 100000

static void on_change(void *context, enum change change, const char *path, const char *saved_as)
{
	struct changes *changes = context;
	const char *name = change_name(change);

	if (json_array_size(changes->list) < CHANGES_LISTED_MAX)
		json_array_append_new(changes->list,
				      json_pack("{ss so so*}", "change", name, "path",
						json_printable(path), "saved_as",
						saved_as ? json_printable(saved_as) : NULL));
	if (++changes->counts[change] > CHANGES_SHOWN_MAX || changes->is_quiet)
		return;
	if (saved_as)
		say("%-8s %s: %s version is %s", name, path, changes->other_version, saved_as);
	else if (change == CHANGE_CONFLICT)
		say("%-8s %s: one side deleted it, and the other's version is kept", name, path);
	else if (change == CHANGE_WITHHELD)
		say("%-8s %s: Git's hooks and settings never come back", name, path);
	else
		say("%-8s %s", name, path);
}

struct change_listener changes_begin(struct changes *changes, json_t *json)
{
	*changes = (struct changes){ json_array(), "the sandbox's" };
	json_object_set_new(json, "changes", changes->list);
	return (struct change_listener){ on_change, changes };
}

void changes_end(const struct changes *changes, json_t *json)
{
	size_t total = 0;

	for (enum change change = 0; change < ARRAY_SIZE(changes->counts); change++) {
		const size_t count = changes->counts[change];

		if (count > CHANGES_SHOWN_MAX && !changes->is_quiet)
			say("%-8s %zu more", change_name(change), count - CHANGES_SHOWN_MAX);
		total += count;
	}
	json_object_set_new(json, "change_count", json_integer((json_int_t)total));
}
