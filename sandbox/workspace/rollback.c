#include "sandbox/workspace/rollback.h"

#include "sandbox/store.h"
#include "sandbox/workspace/git/command.h"

void rollback_note_sent(json_t *sent, const struct changes *changes)
{
	for (size_t i = 0; i < changes_count(changes); i++) {
		const struct change *change = changes_at(changes, i);
		const size_t len = strlen(change->path);

		if (change->kind == CHANGE_SENT)
			json_object_setn_nocheck(sent, change->path,
						 len - (change->path[len - 1] == '/'), json_true());
	}
}

static bool is_rolled_back(json_t *sent, const char *path)
{
	return !git_dir_end(path) && !json_object_get(sent, path);
}

int rollback_workspace(struct workspace *workspace, const struct record *present,
		       const struct record *copy, json_t *sent, struct err *e)
{
	struct baseline *then = &workspace->baseline;
	scoped_baseline now = { 0 };

	if (baseline_load(&now, present->dir, RECORD_WORKSPACE, e) < 0 ||
	    record_link_blobs(present, copy->dir, e) < 0 || workspace_load(workspace, copy, e) < 0)
		return -1;
	for (struct file *file = baseline_at(then, 1); file < baseline_end(then); file++) {
		if (is_rolled_back(sent, file->path))
			*file = (struct file){ .path = file->path };
	}
	for (const struct file *later = baseline_at(&now, 1); later < baseline_end(&now); later++) {
		if (is_rolled_back(sent, later->path))
			baseline_put(then, later);
	}
	baseline_sort(then);
	then->sync_number = store_random(); /* so that the guest sends all */
	if (workspace_save(workspace, copy, e) < 0)
		return -1;
	record_set_flag(copy, RECORD_UNRETURNED);
	return 0;
}
