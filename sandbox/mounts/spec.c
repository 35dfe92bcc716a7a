#include "sandbox/mounts/spec.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/json.h"
#include "proto/agent.h"
#include "proto/file_server.h"
#include "proto/guard_rules.h"
#include "sandbox/mounts/volumes.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/handle.h"

#define MASTER_KEY_VARIABLE "WICK_MASTER_KEY_FILE" /* as in service/tenants/master_key.h */
#define GUEST_PATH_MAX 1024
#define LINKS_MAX 40		     /* that Linux follows in one path */
#define PATTERNS_SIZE_MAX (64 * KiB) /* they are one argument of the server's */

#define refuse(e, ...) fail_as(e, ERR_INVALID, __VA_ARGS__)

/* Returns @text without "." and without needless slashes; or NULL. */
static char *parse_guest_path(const char *text, struct err *e)
{
	static const char *const reserved[] = { "/proc", "/sys", "/dev" };
	scoped_heap char *names = xstrdup(text);
	scoped_buffer path = { 0 };

	for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			return fail_null(e, ERR_INVALID, "its PATH has '..'; give it without");
		if (strlen(name) > NAME_MAX || path.len + 1 + strlen(name) > GUEST_PATH_MAX)
			return fail_null(
				e, ERR_INVALID,
				"its PATH is too long; use up to %d bytes, and %d in a name",
				GUEST_PATH_MAX, NAME_MAX);
		if (*name && strcmp(name, ".") != 0)
			buffer_printf(&path, "/%s", name);
	}
	if (!path.len)
		return fail_null(e, ERR_INVALID,
				 "it would cover the whole image; give a PATH such as /mnt");
	buffer_append_u8(&path, '\0');
	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++) {
		if (path_is_within((char *)path.bytes, reserved[i]))
			return fail_null(e, ERR_INVALID,
					 "%s belongs to the guest's kernel; give a PATH outside it",
					 reserved[i]);
	}
	return xstrdup((char *)path.bytes);
}

static bool host_has(const void *context, const char *dir, const char *name, bool or_guest)
{
	scoped_heap char *path = xasprintf("/%s/%s", dir, name);
	struct stat st;

	return lstat(path, &st) == 0;
}

/* The server's guard sees only the names beneath a source, so those down to it are checked here. */
static int check_writable(const char *source, bool is_dir, struct err *e)
{
	const struct guard_tree host = { .has = host_has };
	scoped_heap char *path = xstrdup(source + 1);

	for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/'), is_dir = true) {
		enum withhold_reason reason = WITHHELD_NONE;

		*end = '\0';
		if (strcasecmp(path_last_name(path), GIT_DIR) == 0 ||
		    guard_configures_git(&host, path, is_dir ? ARCHIVE_DIR : ARCHIVE_FILE))
			reason = WITHHELD_GIT;
		else if (guard_is_autorun("", path, is_dir))
			reason = WITHHELD_AUTORUN;
		if (reason)
			return refuse(e, "a sandbox may not write to /%.300s, since %s; add ':ro'",
				      path, guard_explain(reason));
	}
	return 0;
}

static bool is_kernel_interface(const char *path)
{
	static const uint32_t types[] = { PROC_SUPER_MAGIC,    SYSFS_MAGIC,   CGROUP_SUPER_MAGIC,
					  CGROUP2_SUPER_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC,
					  SECURITYFS_MAGIC,    BPF_FS_MAGIC,  EFIVARFS_MAGIC,
					  DEVPTS_SUPER_MAGIC,  BINFMTFS_MAGIC };
	struct statfs fs;

	if (statfs(path, &fs) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if ((uint32_t)fs.f_type == types[i])
			return true;
	}
	return false;
}

static bool is_in_store(const char *real)
{
	scoped_heap char *store = store_path(".");
	scoped_heap char *real_store = store ? realpath(store, NULL) : NULL;

	return real_store && path_is_within(real, real_store);
}

static int set_live_source(json_t *mount, const char *source, struct err *e)
{
	scoped_heap char *real = realpath(source, NULL);
	struct stat st;

	if (!real || stat(real, &st) < 0) {
		const bool is_missing = errno == ENOENT;

		(void)fail_errno(e, "open %.300s", source);
		return is_missing ? advise(e, "create it first") : -1;
	}
	if (!S_ISDIR(st.st_mode) && !S_ISREG(st.st_mode))
		return refuse(
			e, "its SOURCE is a socket, a device or a FIFO; give a folder or a file");
	if (is_kernel_interface(real))
		return refuse(e, "its SOURCE belongs to the host's kernel, as /proc and /sys do; "
				 "mount a copy");
	if (is_in_store(real))
		return refuse(e,
			      "its SOURCE lies in Wick's store; give a volume by its name alone");
	if (!text_is_utf8(real, strlen(real)))
		return refuse(e, "the real path of its SOURCE is not UTF-8; rename it");
	if (!flag_at(mount, "read_only", false) && check_writable(real, S_ISDIR(st.st_mode), e) < 0)
		return -1;
	json_object_set_new(mount, "source", json_string(real));
	json_object_set_new(mount, "is_file", json_boolean(S_ISREG(st.st_mode)));
	return 0;
}

static int set_source(json_t *mount, const char *source, struct err *e)
{
	if (strchr(source, '/') || strcmp(source, ".") == 0 || strcmp(source, "..") == 0)
		return set_live_source(mount, source, e);
	if (volume_check_name(source, e) < 0)
		return wrap(e, "a SOURCE without a '/' is a volume");
	json_object_set_new(mount, "volume", json_string(source));
	json_object_set_new(mount, "is_file", json_false());
	return 0;
}

/* A PATH has no colon, so a SOURCE may have any number. */
static int parse_mount(json_t *mount, const char *text, struct err *e)
{
	scoped_heap char *source = xstrdup(text);
	char *colon = strrchr(source, ':');
	const bool is_read_only = colon && strcmp(colon, ":ro") == 0;

	if (!text_is_utf8(text, strlen(text)))
		return refuse(e, "it is not UTF-8; rename the folder");
	if (is_read_only || (colon && strcmp(colon, ":rw") == 0)) {
		*colon = '\0';
		colon = strrchr(source, ':');
	}
	if (!colon || colon == source || !colon[1])
		return refuse(e,
			      "it lacks a SOURCE or a PATH; give SOURCE:PATH[:ro], as in .:/src");
	*colon = '\0';
	if (colon[1] != '/' && strstr(source, ":/"))
		return refuse(e, "its mode '%.100s' is unknown; give ro or rw", colon + 1);
	if (colon[1] != '/')
		return refuse(e, "its PATH is relative; begin it with '/'");

	scoped_heap char *path = parse_guest_path(colon + 1, e);
	if (!path)
		return -1;
	json_object_set_new(mount, "path", json_string(path));
	json_object_set_new(mount, "read_only", json_boolean(is_read_only));
	return set_source(mount, source, e);
}

static bool is_beneath_file(json_t *mount, json_t *other)
{
	return flag_at(other, "is_file", false) &&
	       path_is_beneath(text_at(mount, "path"), text_at(other, "path"));
}

static int insert_mount(json_t *list, json_t *mount, bool has_workspace, struct err *e)
{
	const char *path = text_at(mount, "path");
	size_t place = 0, i;
	json_t *other;

	if (has_workspace && path_is_within(path, AGENT_WORKSPACE))
		return refuse(e, "--workspace has " AGENT_WORKSPACE "; give a PATH outside it");
	json_array_foreach(list, i, other) {
		const int order = path_compare(text_at(other, "path"), path);

		if (order == 0)
			return refuse(e, "another mount has that PATH; give each its own");
		if (is_beneath_file(mount, other) || is_beneath_file(other, mount))
			return refuse(e,
				      "it and the mount at %.300s would put a PATH beneath a "
				      "file; move one",
				      text_at(other, "path"));
		place += order < 0;
	}
	return json_array_insert(list, place, mount);
}

/* A pattern is one line of UTF-8, so '?' stands for any byte that would break that. */
static void append_pattern(struct buffer *patterns, const char *path)
{
	const bool is_utf8 = text_is_utf8(path, strlen(path));

	for (; *path; path++) {
		if (strchr("*?[\\", *path))
			buffer_append_u8(patterns, '\\');
		buffer_append_u8(patterns,
				 *path == '\n' || (!is_utf8 && *path & 0x80) ? '?' : *path);
	}
	buffer_append_u8(patterns, '\n');
}

static void exclude_real_path(struct buffer *patterns, json_t *list, const char *real)
{
	json_t *mount;
	size_t i;

	json_array_foreach(list, i, mount) {
		const char *source = text_or_null_at(mount, "source");

		if (source && strcmp(source, "/") == 0)
			append_pattern(patterns, real);
		else if (source && path_is_beneath(real, source))
			append_pattern(patterns, real + strlen(source));
	}
}

/* Changes @path. */
/* NOLINTNEXTLINE(misc-no-recursion): a path that works has at most LINKS_MAX links */
static void exclude_links(struct buffer *patterns, json_t *list, char *path, size_t *count)
{
	for (char *end = strchr(path, '\0'); end && *count < LINKS_MAX; end = strrchr(path, '/')) {
		scoped_heap char *target = xzalloc(PATH_MAX);

		*end = '\0';
		if (readlink(path, target, PATH_MAX - 1) < 0)
			continue;

		scoped_heap char *link = path_real(path, false);
		const int dir_len = *target == '/' ? 0 : (int)(path_last_name(link) - link);
		scoped_heap char *next = xasprintf("%.*s%s", dir_len, link, target);

		++*count;
		exclude_real_path(patterns, list, link);
		exclude_links(patterns, list, next, count);
	}
}

/*
 * Each link on the way is hidden too, and each on the way to its target, or a guest could put a
 * store of its own in its place.
 */
static void exclude_host_path(struct buffer *patterns, json_t *list, const char *path)
{
	if (!path)
		return;

	scoped_heap char *real = path_real(path, true), *prefix = xstrdup(path);
	size_t links = 0;

	exclude_real_path(patterns, list, real);
	exclude_links(patterns, list, prefix, &links);
}

static int set_patterns(json_t *mounts, const struct mounts_spec *spec, struct err *e)
{
	json_t *list = json_object_get(mounts, "list");
	scoped_heap char *excludes = NULL, *includes = NULL, *store = store_path(".");
	scoped_buffer all = { 0 };

	if (join_patterns(&excludes, "--exclude", spec->excludes, e) < 0 ||
	    join_patterns(&includes, "--include", spec->includes, e) < 0)
		return reclassify(e, ERR_INVALID);
	if (store)
		*strrchr(store, '/') = '\0';
	buffer_printf(&all, "%s", excludes);
	exclude_host_path(&all, list, store);
	exclude_host_path(&all, list, getenv_or_null(MASTER_KEY_VARIABLE));
	buffer_append_u8(&all, '\0');
	if (all.len > PATTERNS_SIZE_MAX || strlen(includes) >= PATTERNS_SIZE_MAX)
		return refuse(e, "the patterns are too long for a mount; give under 64 KiB in all");
	if (json_object_set_new(mounts, "exclude", json_string((char *)all.bytes)) < 0 ||
	    json_object_set_new(mounts, "include", json_string(includes)) < 0)
		return refuse(e, "a pattern is not UTF-8; put '?' for each such byte");
	return 0;
}

int mounts_make(const struct sandbox_spec *spec, json_t **mounts, struct err *e)
{
	if (!mounts_are_given(&spec->mounts))
		return 0;

	json_auto_t *list = json_array();
	for (char *const *text = spec->mounts.list; *text; text++) {
		json_auto_t *mount = json_object();

		if (json_array_size(list) == FS_MOUNTS_MAX)
			return refuse(e, "there are too many mounts; give up to %d", FS_MOUNTS_MAX);
		if (parse_mount(mount, *text, e) < 0 ||
		    insert_mount(list, mount, spec->workspace, e) < 0)
			return wrap(e, "mount '%.300s'", *text);
	}

	json_auto_t *made = json_pack("{sO ss so}", "list", list, "user", spec->mounts.user ?: "",
				      "git_env", git_user_variables());
	if (!made)
		return refuse(e, "--user is not UTF-8; give a name or a number");
	if (set_patterns(made, &spec->mounts, e) < 0)
		return -1;
	*mounts = json_incref(made);
	return 0;
}

json_t *mounts_spec_check(const struct sandbox_spec *spec, struct err *e)
{
	json_auto_t *mounts = NULL;

	if (mounts_make(spec, &mounts, e) < 0)
		return NULL;
	return mounts ? json_incref(json_object_get(mounts, "list")) : json_array();
}
