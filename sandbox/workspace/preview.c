#include "sandbox/workspace/preview.h"

#include "base/fd.h"
#include "sandbox/workspace/git/plan_commits.h"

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

static int fail_for_content(const struct file *file, struct err *e)
{
	return fail_as(e, ERR_CORRUPT, "the sandbox's version of %s is missing; sync again",
		       file->path);
}

static int preview_file(struct merge *merge, struct file *file, struct counter *counter,
			struct err *e)
{
	const struct step step = merge_decide(merge, file);
	const char *within = git_dir_end(file->path);
	scoped_heap char *copy = step.copy;

	if (!is_change(merge, &step) ||
	    (within && path_is_beneath(within, "/objects") && !file->hold))
		return 0;
	if (step.action == ACTION_FAIL)
		return fail_for_content(file, e);
	return count(counter,
		     &(struct preview){ .kind = step.action == ACTION_COPY ? CHANGE_CONFLICT :
									     step.kind,
					.path = file->path,
					.version = step.next,
					.blob = step.blob,
					.note = step.note },
		     e);
}

/* The files do not show what one commit has done and the next undone, or another branch. */
static int preview_tip(const struct checkout *checkout, const struct item *tip,
		       struct counter *counter, struct err *e)
{
	const bool keeps_name = tip->flags != FATE_ASIDE && tip->flags != FATE_ASIDE_IF_NEW &&
				tip->flags != FATE_GUARDED;
	const struct git_call log = GIT("log", "--patch", "--cc", "--text", "--no-ext-diff",
					"--no-textconv", "--no-show-signature", "--no-color",
					tip->entry.target, "--not", "--all", "--");
	scoped_fd commits = counter->show ? git_run(&checkout->repository, log, e) : -1;
	const struct preview preview = {
		.kind = tip_kind(tip->entry.path),
		.path = tip_title(tip->entry.path),
		.blob = { .size = commits < 0 ? 0 : lseek(commits, 0, SEEK_END), .fd = commits },
		.note = keeps_name ? NULL : "under a name of the sandbox's own",
	};

	return counter->show && commits < 0 ? -1 : count(counter, &preview, e);
}

static int preview_uncommitted(struct merge *merge, const char *path, struct counter *counter,
			       struct err *e)
{
	const struct file *file = baseline_find(merge->baseline, path);
	struct preview preview = { .kind = file->guest.type == ABSENT ? CHANGE_DELETED :
									CHANGE_MODIFIED,
				   .path = path,
				   .version = file->guest,
				   .note = "on the sandbox's branch 'uncommitted'" };

	if (!merge_find_blob(merge, file, &preview.blob))
		return fail_for_content(file, e);
	return count(counter, &preview, e);
}

static int preview_checkout(struct merge *merge, const struct checkout *checkout,
			    struct counter *counter, struct err *e)
{
	for (size_t i = 0; i < index_count(&checkout->tips); i++) {
		const struct item *tip = index_at(&checkout->tips, i);

		if (tip->flags != FATE_NONE && preview_tip(checkout, tip, counter, e) < 0)
			return -1;
	}
	for (size_t i = 0; checkout->has_new_uncommitted && i < index_count(&checkout->uncommitted);
	     i++) {
		if (preview_uncommitted(merge, index_at(&checkout->uncommitted, i)->entry.path,
					counter, e) < 0)
			return -1;
	}
	return 0;
}

ssize_t preview_merge(struct merge *merge, preview_fn *show, void *context, struct err *e)
{
	const struct baseline *baseline = merge->baseline;
	struct counter counter = { .show = show, .context = context };

	for (struct file *file = baseline_at(baseline, 1); file < baseline_end(baseline); file++) {
		if (preview_file(merge, file, &counter, e) < 0)
			return -1;
	}
	for_each_checkout(checkout, merge) {
		if (preview_checkout(merge, checkout, &counter, e) < 0)
			return -1;
	}
	return counter.count;
}
