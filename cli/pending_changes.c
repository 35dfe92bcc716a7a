#include "cli/pending_changes.h"

#include "base/dir.h"

void waiting_close(struct waiting *waiting)
{
	workspace_close(&waiting->workspace);
	sandbox_close(&waiting->sandbox);
	index_free(&waiting->paths);
	index_free(&waiting->dirs);
}

static void add_dirs(struct waiting *waiting, const char *path)
{
	scoped_heap char *dir = xstrdup(path);

	for (char *end = strchr(dir, '\0'); end && end > dir; end = strrchr(dir, '/')) {
		*end = '\0';
		index_add_path(&waiting->dirs, dir);
	}
}

/* A link that is named is meant itself. Outside a sandbox's workspace, a path is from its top. */
static char *make_absolute(const struct waiting *waiting, const char *here, const char *operand)
{
	const char *top = waiting->workspace.path;
	scoped_heap char *path = path_real(operand, false);

	if (!top || *operand == '/' || path_is_within(path, top) || path_is_within(here, top))
		return xstrdup(path);

	scoped_heap char *within = xasprintf("%s/%s", top, operand);
	return path_real(within, false);
}

static int open_named_sandbox(struct waiting *waiting, const char *operand, struct err *e)
{
	if (operand && !strchr(operand, '/'))
		waiting->sandbox = sandbox_open(operand, e);
	if (!waiting->sandbox)
		return 0;
	return stored_workspace_open(&waiting->workspace, &waiting->sandbox->record, e);
}

static int open_nearest_review(struct waiting *waiting, struct err *e)
{
	json_auto_t *all = sandbox_list(NULL, e);

	if (!all)
		return -1;
	for (size_t i = index_count(&waiting->dirs); i--;) {
		const char *dir = index_at(&waiting->dirs, i)->entry.path;
		const int is_found = sync_find_sandbox(&waiting->sandbox, all, dir, true, e);

		if (is_found)
			return is_found < 0 ? -1 :
					      stored_workspace_open(&waiting->workspace,
								    &waiting->sandbox->record, e);
	}
	return 0;
}

int waiting_open(struct waiting *waiting, const struct options *options, struct err *e)
{
	scoped_heap char *here = path_real(".", true);

	if (open_named_sandbox(waiting, options->operands[0], e) < 0)
		return -1;
	for (char **operand = options->operands + !!waiting->workspace.path; *operand; operand++) {
		scoped_heap char *path = make_absolute(waiting, here, *operand);

		index_add_path(&waiting->paths, path);
		add_dirs(waiting, path);
		waiting->has_paths = true;
	}
	if (!waiting->has_paths)
		add_dirs(waiting, waiting->workspace.path ?: here);
	index_sort(&waiting->dirs);
	index_drop_repeats(&waiting->dirs, ABSENT);
	if (!waiting->workspace.path && open_nearest_review(waiting, e) < 0)
		return -1;
	if (!waiting->has_paths)
		index_add_path(&waiting->paths, waiting->workspace.path ?: here);
	index_sort(&waiting->paths);
	waiting->has_review = waiting->workspace.path &&
			      stored_workspace_awaits_review(&waiting->sandbox->record);
	return 0;
}

struct item *waiting_find(const struct waiting *waiting, const char *dir, const char *path)
{
	scoped_heap char *absolute = path_join(dir, path);

	for (char *end = strchr(absolute, '\0'); end; end = strrchr(absolute, '/')) {
		*end = '\0';

		struct item *item = index_find(&waiting->paths, absolute);
		if (item)
			return item;
	}
	return NULL;
}

int waiting_fail_for_none(const struct waiting *waiting, struct err *e)
{
	if (waiting->has_paths)
		return fail(e,
			    "nothing waits or is withheld at %s, nor is there a sandbox of that "
			    "name; see 'wick diff' and 'wick ls'",
			    index_at(&waiting->paths, 0)->entry.path);
	if (waiting->workspace.path)
		return fail(e,
			    "no changes of sandbox '%s' wait; fetch them with 'wick sync --review'",
			    waiting->sandbox->record.id);
	return fail(e, "no sandbox has changes that wait for this folder; name one");
}
