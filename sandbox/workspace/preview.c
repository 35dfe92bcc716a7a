/* Lists what a write-back would do, without doing it. */
#include "base/fd.h"
#include "sandbox/workspace/git/checkout.h"

struct previewer {
	struct merge *merge;
	preview_fn *show;
	void *context;
	ssize_t count;
};

static int emit(struct previewer *previewer, struct preview *preview, struct err *e)
{
	preview->root = previewer->merge->root;
	preview->host = &previewer->merge->host;
	previewer->count++;
	return previewer->show ? previewer->show(previewer->context, preview, e) : 0;
}

static bool is_change(struct merge *merge, const struct step *step)
{
	if (step->action == ACTION_NONE || (step->action == ACTION_AGREE && !step->note))
		return false;
	/* A folder's content is listed by itself, and the folder may stay for the host's files. */
	return step->next.type != ABSENT || !tree_has_content(&merge->host, step->file->path);
}

static int fail_for_content(const char *path, struct err *e)
{
	return fail_as(e, ERR_CORRUPT, "the sandbox's version of %s is missing; sync again", path);
}

static int preview_file(struct previewer *previewer, struct file *file, struct err *e)
{
	const struct step step = merge_decide(previewer->merge, file);
	struct preview preview = { .kind = step.action == ACTION_COPY ? CHANGE_CONFLICT : step.kind,
				   .path = file->path,
				   .version = step.next,
				   .blob = step.blob,
				   .note = step.note };

	free(step.copy);
	if (!is_change(previewer->merge, &step) || (is_git_object(file->path) && !file->withheld))
		return 0;
	if (step.action == ACTION_FAIL)
		return fail_for_content(file->path, e);
	return emit(previewer, &preview, e);
}

/* The files alone would hide other branches, and what one commit has done and the next undone. */
static int preview_tip(struct previewer *previewer, const struct checkout *checkout,
		       const struct item *tip, struct err *e)
{
	const struct git_call log = GIT("log", "--patch", "--cc", "--text", "--no-ext-diff",
					"--no-textconv", "--no-show-signature", "--no-color",
					tip->entry.target, "--not", "--all", "--");
	struct preview preview = { .kind = tip_kind(tip->entry.path),
				   .path = tip_display_name(tip->entry.path) };

	if (!previewer->show)
		return emit(previewer, &preview, e);

	scoped_fd commits = git_run(&checkout->repository, log, e);
	if (commits < 0)
		return -1;
	preview.blob = (struct blob){ .size = lseek(commits, 0, SEEK_END), .fd = commits };
	if (tip->flags == TIP_RENAME || tip->flags == TIP_RENAME_IF_NEW ||
	    tip->flags == TIP_RENAME_GUARDED)
		preview.note = "under a name of the sandbox's own";
	return emit(previewer, &preview, e);
}

static int preview_uncommitted(struct previewer *previewer, const char *path, struct err *e)
{
	const struct file *file = baseline_find(previewer->merge->baseline, path);
	struct preview preview = { .kind = file->guest.type == ABSENT ? CHANGE_DELETED :
									CHANGE_MODIFIED,
				   .path = path,
				   .version = file->guest,
				   .note = "on the sandbox's branch 'uncommitted'" };

	if (!merge_find_blob(previewer->merge, file, &preview.blob))
		return fail_for_content(path, e);
	return emit(previewer, &preview, e);
}

ssize_t preview_merge(struct merge *merge, preview_fn *show, void *context, struct err *e)
{
	struct previewer previewer = { .merge = merge, .show = show, .context = context };

	for_each_file_but_root(file, merge->baseline) {
		if (preview_file(&previewer, file, e) < 0)
			return -1;
	}
	for_each_checkout(checkout, merge) {
		for_each_item(tip, &checkout->tips) {
			if (tip->flags != TIP_SKIP && preview_tip(&previewer, checkout, tip, e) < 0)
				return -1;
		}
		for_each_item(item, &checkout->uncommitted) {
			if (checkout->has_new_uncommitted &&
			    preview_uncommitted(&previewer, item->entry.path, e) < 0)
				return -1;
		}
	}
	return previewer.count;
}
