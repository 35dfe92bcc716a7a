#include "sandbox/workspace/preview.h"

#include "sandbox/workspace/git_plan.h"

struct counter {
	preview_fn *show;
	void *context;
	ssize_t count;
};

static int count(void *context, const struct preview *preview, struct err *e)
{
	struct counter *counter = context;

	counter->count++;
	return counter->show ? counter->show(counter->context, preview, e) : 0;
}

static bool is_change(struct merge *merge, const struct step *step)
{
	const struct file *file = step->file;

	if (step->action == ACTION_NONE || (step->action == ACTION_AGREE && !step->note))
		return false;
	/* What is in a folder is listed by itself, and the folder may stay for the host's files. */
	return step->next.type != ABSENT || !tree_has_content(&merge->host, file->path);
}

static int preview_file(struct merge *merge, struct file *file, struct counter *counter,
			struct err *e)
{
	const struct step step = merge_decide(merge, file);
	const char *within = git_folder_end(file->path);
	scoped_heap char *copy = step.copy;

	if (!is_change(merge, &step) || (within && *within && !file->hold))
		return 0;
	if (step.action == ACTION_FAIL)
		return fail_as(e, ERR_CORRUPT, "the sandbox's version of %s is missing; sync again",
			       file->path);
	return count(counter,
		     &(struct preview){ step.action == ACTION_COPY ? CHANGE_CONFLICT : step.kind,
					file->path, step.next, step.blob, step.note },
		     e);
}

ssize_t preview_merge(struct merge *merge, preview_fn *show, void *context, struct err *e)
{
	const struct baseline *baseline = merge->baseline;
	struct counter counter = { show, context };

	for (struct file *file = baseline_at(baseline, 1); file < baseline_end(baseline); file++) {
		if (preview_file(merge, file, &counter, e) < 0)
			return -1;
	}
	return checkouts_preview(merge, count, &counter, e) < 0 ? -1 : counter.count;
}
