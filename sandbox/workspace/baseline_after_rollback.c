/* Gives a fork of an earlier snapshot the baseline with which it can take a sandbox's place. */
#include "sandbox/workspace/git/repository.h"
#include "sandbox/workspace/handle.h"

static bool is_rolled_back(json_t *sent, const char *path)
{
	return !git_dir_end(path) && !json_object_get(sent, path);
}

int workspace_roll_back(struct workspace *workspace, struct sandbox *present, struct sandbox *fork,
			json_t *sent, struct err *e)
{
	scoped_record_copy record = sandbox_record(present);
	struct baseline *then = &workspace->baseline;
	scoped_baseline now = { 0 };

	workspace_attach(workspace, fork, NULL);
	if (baseline_load(&now, record.dir, RECORD_WORKSPACE, e) < 0 ||
	    record_link_blobs(&record, sandbox_dir(fork), e) < 0 ||
	    workspace_load(workspace, e) < 0)
		return -1;
	for_each_file_but_root(file, then) {
		if (is_rolled_back(sent, file->path))
			*file = (struct file){ .path = file->path };
	}
	for_each_file_but_root(file, &now) {
		if (is_rolled_back(sent, file->path))
			baseline_put(then, file);
	}
	baseline_sort(then);
	then->sync_number = store_random(); /* so that the guest sends all */
	if (workspace_save(workspace, e) < 0)
		return -1;
	record_set_flag(&workspace->record, RECORD_UNSAVED_WORK);
	return 0;
}
