/*
 * None of the guest's bytes reach the host's file. The host's Git makes the checked changes to a
 * copy of that, which so keeps its credentials and its comments.
 */
#include "sandbox/mounts/git_config.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "proto/network_usage.h"
#include "sandbox/mounts/config_rules.h"
#include "sandbox/mounts/notices.h"
#include "sandbox/workspace/git/config.h"

#define CONFIG "config"
#define CONFIG_SIZE_MAX MiB
#define EDITS_MAX 64
#define OWN_URLS_MAX 1024

/* The set of what describe_url() said for the URLs that this keeper's guest has added. */
static json_t *own_urls;

static int read_config(int file, struct buffer *text, struct stat *st, struct err *e)
{
	if (fstat(file, st) < 0 || !S_ISREG(st->st_mode))
		return fail(e, "it is not a regular file");
	if ((uint64_t)st->st_size > CONFIG_SIZE_MAX)
		return fail(e, "it is over 1 MiB; edit it on the host");
	if (pread_all(file, buffer_reserve(text, st->st_size + 1), st->st_size, 0) < 0)
		return fail_errno(e, "read it");
	text->len = st->st_size;
	return 0;
}

/* Returns whether @copy is what the guest sees, or -1. */
static int clean(const struct live_folder *folder, const char *path, const struct buffer *text,
		 struct buffer *copy, struct err *e)
{
	if (archive_excludes_within(folder->includes, path))
		return false;
	return git_config_clean(text, &folder->owner, copy, e);
}

bool live_config_copy(const struct live_folder *folder, const char *path, int file,
		      struct buffer *copy)
{
	scoped_buffer text = { 0 };
	struct err ignored;
	struct stat st;

	return read_config(file, &text, &st, &ignored) < 0 ||
	       clean(folder, path, &text, copy, &ignored) != 0;
}

static json_t *parse(const struct live_folder *folder, const struct buffer *text, struct err *e)
{
	scoped_git_config config = { 0 };

	if (git_config_parse(&config, text, &folder->owner, e) < 0)
		return NULL;

	json_t *settings = json_object();
	for (struct git_setting setting; git_config_next(&config, &setting);) {
		if (!json_object_get(settings, setting.key))
			json_object_set_new_nocheck(settings, setting.key, json_array());
		json_array_append_new(json_object_get(settings, setting.key),
				      json_string_nocheck(setting.value ?: "true"));
	}
	return settings;
}

/* The host's config, which may be missing. */
struct original {
	struct buffer text;
	struct stat st;
	json_t *shown; /* its settings, as the guest sees them */
	bool has_credentials, is_in_dot_git;
};

static void original_free(struct original *original)
{
	buffer_free(&original->text);
	json_decref(original->shown);
}

static int read_original(struct original *original, struct live_folder *folder, const char *path,
			 struct err *e)
{
	scoped_heap char *dir = path_parent(path), *absolute = path_join(folder->root, dir);
	scoped_buffer copy = { 0 };

	original->is_in_dot_git = strcasecmp(path_last_name(absolute), GIT_DIR) == 0;
	if (tree_stat(&folder->tree, dir, &original->st) < 0)
		return fail_errno(e, "open its folder");
	original->st.st_mode &= 0644;

	scoped_fd file = tree_open(&folder->tree, path);
	if (file < 0 && errno != ENOENT)
		return fail_errno(e, "open it");
	if (file >= 0 && read_config(file, &original->text, &original->st, e) < 0)
		return -1;

	const int is_cleaned = clean(folder, path, &original->text, &copy, e);
	if (is_cleaned < 0)
		return -1;
	original->has_credentials = is_cleaned;
	original->shown = parse(folder, is_cleaned ? &copy : &original->text, e);
	return original->shown ? 0 : -1;
}

/* Returns an object with the new values, which may be none, of each key that changes. */
static json_t *find_edits(const struct config_change *change, struct err *e)
{
	json_auto_t *keys = json_copy(change->old), *edits = json_object();
	size_t count = 0;
	const char *key;
	json_t *values;

	json_object_update(keys, change->new);
	json_object_foreach(keys, key, values) {
		json_t *new = json_object_get(change->new, key);

		if (json_equal(json_object_get(change->old, key), new))
			continue;
		if (config_check_key(change, key, e) < 0)
			return NULL;
		count += json_array_size(new) ?: 1;
		json_object_set_nocheck(edits, key, new ?: json_null());
	}
	if (count > EDITS_MAX)
		return fail_null(e, ERR_OTHER, "it changes over %d values; change fewer at a time",
				 EDITS_MAX);
	return json_incref(edits);
}

static int edit_key(const char *file, const char *key, json_t *values, struct err *e)
{
	if (!json_array_size(values))
		return git_do(NULL, GIT("config", "--file", file, "--unset-all", "--", key), e);
	for (size_t i = 0; i < json_array_size(values); i++) {
		if (git_do(NULL,
			   GIT("config", "--file", file, i ? "--add" : "--replace-all", "--", key,
			       text_in(values, i)),
			   e) < 0)
			return -1;
	}
	return 0;
}

/* Returns the edited file. */
static int edit_copy(const struct original *original, json_t *edits, struct err *e)
{
	scoped_staging staging = STAGING_INIT;
	const char *key;
	json_t *values;

	if (staging_begin(&staging, e) < 0)
		return -1;

	scoped_heap char *own = path_at_fd(staging.dir, CONFIG), *file = NULL;
	if (file_replace(staging.dir, CONFIG, original->text.bytes, original->text.len, IN_CACHE) ==
	    0)
		file = realpath(own, NULL);
	if (!file)
		return fail_errno(e, "copy it to the store");
	json_object_foreach(edits, key, values) {
		if (edit_key(file, key, values, e) < 0)
			return -1;
	}

	const int edited = open(file, O_RDONLY | O_CLOEXEC);
	return edited < 0 ? fail_errno(e, "read its copy in the store") : edited;
}

static int replace(struct live_folder *folder, const char *path, const struct original *original,
		   int edited, struct err *e)
{
	struct archive_entry entry = { .path = path };
	struct stat st;

	if (fstat(edited, &st) < 0)
		return fail_errno(e, "read its copy in the store");
	if ((uint64_t)st.st_size > CONFIG_SIZE_MAX)
		return fail(e, "it would be over 1 MiB; edit it on the host");
	entry.header = (struct archive_header){ .type = ARCHIVE_FILE,
						.is_dense = true,
						.mode = original->st.st_mode & 0666,
						.size = st.st_size,
						.mtime_s = st.st_mtim.tv_sec,
						.mtime_ns = st.st_mtim.tv_nsec };
	if (geteuid() == 0) {
		folder->tree.uid = original->st.st_uid;
		folder->tree.gid = original->st.st_gid;
	}
	return tree_put(&folder->tree, &entry, edited) < 0 ? fail_errno(e, "replace it") : 0;
}

static char *describe_url(const struct live_folder *folder, const char *path, const char *key,
			  const char *url)
{
	return xasprintf(DENIAL_NEW_URL "%s to %s in %s/%s", key, url, folder->root, path);
}

/* No program runs for a new URL, but the user's next push could go there. */
static json_t *describe_new_urls(const struct live_folder *folder, const char *path, json_t *edits)
{
	json_t *texts = json_array(), *values, *value;
	const char *key;
	size_t i;

	json_object_foreach(edits, key, values) {
		json_array_foreach(values, i, value) {
			const char *url = json_string_value(value);

			if (!matches_any(key, PATTERNS("remote.*.url", "branch.*.remote"), 0) ||
			    !strchr(url, ':'))
				continue;

			scoped_heap char *text = describe_url(folder, path, key, url);
			json_array_append_new(texts, json_string_nocheck(text));
		}
	}
	return texts;
}

static void announce_urls(const struct live_folder *folder, json_t *texts)
{
	own_urls = own_urls ?: json_object();
	for (size_t i = 0; i < json_array_size(texts); i++) {
		notice_give_url(folder->record, folder->index, text_in(texts, i));
		if (json_object_size(own_urls) < OWN_URLS_MAX)
			json_object_set_nocheck(own_urls, text_in(texts, i), json_true());
	}
}

static int change_settings(struct live_folder *folder, const char *path,
			   const struct original *original, int file, struct err *e)
{
	scoped_buffer text = { 0 };
	struct stat st;

	if (read_config(file, &text, &st, e) < 0)
		return -1;

	json_auto_t *wanted = parse(folder, &text, e);
	if (!wanted)
		return -1;

	const struct config_change change = { .old = original->shown,
					      .new = wanted,
					      .is_in_dot_git = original->is_in_dot_git };
	json_auto_t *edits = find_edits(&change, e);
	if (!edits)
		return -1;
	if (!json_object_size(edits) && tree_has(&folder->tree, path))
		return 0;

	json_auto_t *urls = describe_new_urls(folder, path, edits);
	if (!notices_have_room_for_urls(json_array_size(urls)))
		return fail(e, "the sandbox adds URLs too quickly; try again in a minute");

	scoped_fd edited = edit_copy(original, edits, e);
	if (edited < 0 || replace(folder, path, original, edited, e) < 0)
		return -1;
	announce_urls(folder, urls);
	return 0;
}

static bool is_users_remote(const struct live_folder *folder, const char *path, const char *key,
			    json_t *values)
{
	if (!matches_any(key, PATTERNS("remote.*.url"), 0))
		return false;

	scoped_heap char *text = describe_url(folder, path, key, text_in(values, 0));
	return !json_object_get(own_urls, text);
}

/*
 * A guest may delete only a config that it could have written, and whose remotes it has added.
 * Otherwise it could repoint a remote, by writing the config anew.
 */
static int delete(struct live_folder *folder, const char *path, const struct original *original,
		  struct err *e)
{
	const struct config_change creation = { .new = original->shown,
						.is_in_dot_git = original->is_in_dot_git };
	const char *key;
	json_t *values;

	if (original->has_credentials)
		return fail(
			e, "it has credentials that the sandbox cannot see; delete it on the host");
	json_object_foreach(original->shown, key, values) {
		if (config_check_key(&creation, key, e) < 0)
			return fail(
				e, "a sandbox could not have set its %.200s; delete it on the host",
				key);
		if (is_users_remote(folder, path, key, values))
			return fail(e, "it has %.200s from before; delete it on the host", key);
	}
	return tree_remove(&folder->tree, path, false) < 0 ? fail_errno(e, "delete it") : 0;
}

int live_config_change(struct live_folder *folder, const char *path, int file, struct err *e)
{
	scoped(original_free) struct original original = { 0 };

	if (strcmp(path_last_name(path), CONFIG) != 0)
		return fail(e, "%s; make that change on the host", guard_explain(WITHHELD_GIT));
	if (read_original(&original, folder, path, e) < 0)
		return -1;
	if (file < 0)
		return delete (folder, path, &original, e);
	return change_settings(folder, path, &original, file, e);
}
