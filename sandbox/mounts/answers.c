#include "sandbox/mounts/answers.h"

#include <stdio.h>

#include "sandbox/mounts/git_config.h"
#include "sandbox/mounts/guarded.h"
#include "sandbox/mounts/notices.h"
#include "sandbox/workspace/git/read_objects.h"
#include "sandbox/workspace/secrets.h"

#define GIT_TIMEOUT_S 20 /* a guest could have Git wait for a FIFO, and the keeper with it */
#define TRACKED_SIZE_MAX (64 * MiB)

/* It says yes if it cannot tell. */
static bool holds_secret(const struct record *record, int file)
{
	scoped_secrets secrets = { 0 };
	struct err ignored;
	struct stat st;

	if (fstat(file, &st) < 0 || !S_ISREG(st.st_mode) ||
	    secrets_from_env(&secrets, json_object_get(record->json, "network"), &ignored) < 0)
		return true;
	return secrets_are_in_file(&secrets, file);
}

static bool open_repository_of(struct repository *repository, const struct live_folder *folder,
			       const char *absolute)
{
	scoped_heap char *dir = xstrdup(absolute);

	for (char *end; (end = strrchr(dir, '/')) > dir + strlen(folder->root);) {
		*end = '\0';
		if (repository_open(repository, dir, folder->root))
			return true;
	}
	return repository_open_around(repository, folder->root);
}

/* A guest can have a path tracked, but not with a content that it does not know. */
static bool is_tracked(struct live_folder *folder, const char *path)
{
	scoped_heap char *absolute = path_join(folder->root, path);
	scoped_repository repository = { 0 };
	scoped_blobs blobs = { .dir = -1 };
	scoped_buffer name = { 0 };
	struct err ignored;
	struct stat st;

	if (tree_stat(&folder->tree, path, &st) < 0 || !S_ISREG(st.st_mode) ||
	    (uint64_t)st.st_size > TRACKED_SIZE_MAX ||
	    !open_repository_of(&repository, folder, absolute))
		return false;
	repository.size_max = st.st_size + 2 * PATH_MAX;
	git_name_path(&name, ":0", absolute + strlen(repository.work_tree) + 1);

	scoped_heap struct git_object *staged = git_read_objects(&repository, &name, &blobs,
								 &ignored);
	return staged && staged->type == ARCHIVE_FILE &&
	       staged->blob.hash == version_at(&folder->tree, path).hash;
}

static int pass_file(const struct buffer *content, int *reply_file, struct err *e)
{
	*reply_file = file_in_memory(content->bytes, content->len);
	return *reply_file < 0 ? fail_errno(e, "answer the file server") : true;
}

/* Returns the answer, or -1 for a no with a reason. */
static int answer(struct live_folder *folder, const struct fs_message *question, int file,
		  int *reply_file, struct err *e)
{
	const char *path = question->text;
	scoped_buffer content = { 0 };

	if (question->type != FS_ASK_TRACKED && folder->mount.is_read_only)
		return fail(e, "%s is mounted read-only", folder->mount.path);
	if (question->type == FS_ASK_GUARDED)
		return guarded_list(folder, &content, e) < 0 ? -1 :
							       pass_file(&content, reply_file, e);
	if (live_folder_check_path(folder, path, e) < 0)
		return -1;
	switch (question->type) {
	case FS_ASK_TRACKED:
		return is_tracked(folder, path);
	case FS_ASK_NEW_REPOSITORY:
		return guarded_check_new_repository(folder, path, e) < 0 ? -1 : true;
	case FS_ASK_CONFIG_CHANGE:
		return live_config_change(folder, path, file, e) < 0 ? -1 : true;
	default:
		return fail(e, "the file server has asked an unknown question");
	}
}

static int answer_about_folder(const struct record *record, const struct fs_message *question,
			       int file, int *reply_file, struct err *e)
{
	scoped_live_folder folder = LIVE_FOLDER_INIT;
	scoped_buffer copy = { 0 };
	const int opened = live_folder_open(&folder, record, question->mount, e);

	git_set_user_variables(mounts_git_variables(record));
	git_set_timeout(GIT_TIMEOUT_S);
	git_reset_cpu_budget();
	if (question->type != FS_ASK_CONFIG_COPY)
		return opened < 0 ? -1 : answer(&folder, question, file, reply_file, e);

	/* Here a no shows the credentials, so no failure may lead to it. */
	if (opened == 0 && !live_config_copy(&folder, question->text, file, &copy))
		return false;
	pass_file(&copy, reply_file, e);
	return true;
}

static void explain(const struct record *record, const struct fs_message *question, int file,
		    const struct err *e, struct fs_message *reply)
{
	const struct mount mount = mounts_at(record, question->mount);
	scoped_heap char *object = path_join(mount.source ?: mount.path, question->text);
	const char *action = "write";

	if (question->type == FS_ASK_TRACKED)
		action = "read";
	else if (question->type == FS_ASK_NEW_REPOSITORY)
		action = "create";
	else if (question->type == FS_ASK_CONFIG_CHANGE && file < 0)
		action = "remove";
	(void)snprintf(reply->text, sizeof(reply->text), "%s %.1000s: %s", action, object, e->text);
}

void mounts_answer(const struct record *record, const struct fs_message *question, int file,
		   struct fs_message *reply, int *reply_file)
{
	int result = true;
	struct err e;

	*reply_file = -1;
	if (question->type == FS_TELL_USER)
		notice_give(record, question->mount, question->text);
	else if (question->type == FS_ASK_SECRETS)
		result = holds_secret(record, file);
	else
		result = answer_about_folder(record, question, file, reply_file, &e);
	git_set_timeout(0);
	*reply = (struct fs_message){ .type = result > 0 ? FS_YES : FS_NO,
				      .mount = question->mount };
	if (result < 0)
		explain(record, question, file, &e, reply);
}
