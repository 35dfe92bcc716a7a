#include "guest/agent/builtins/file_info.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static void add_string(struct buffer *strings, const char *text)
{
	buffer_append(strings, text, strlen(text) + 1);
}

static void add_metadata(struct buffer *strings, const char *path)
{
	char names[2 * AGENT_METADATA_MAX], value[AGENT_METADATA_MAX + 1];
	const ssize_t len = listxattr(path, names, sizeof(names));

	for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
		if (strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX)) != 0)
			continue;

		const ssize_t got = getxattr(path, name, value, sizeof(value) - 1);
		if (got < 0 || strings->len > AGENT_REPLY_MAX / 2)
			continue;
		value[got] = '\0';
		add_string(strings, name + strlen(METADATA_PREFIX));
		add_string(strings, value);
	}
}

static int describe(enum agent_event event, const char *name, const char *path,
		    const struct stat *st, struct err *e)
{
	struct agent_entry entry = { .event = event,
				     .mode = st->st_mode,
				     .target_mode = st->st_mode,
				     .mtime_ns = st->st_mtim.tv_nsec,
				     .mtime_s = st->st_mtim.tv_sec,
				     .size = st->st_size };
	char target[PATH_MAX] = "";
	scoped_buffer strings = { 0 };
	struct stat target_st;

	if (S_ISLNK(st->st_mode) && readlink(path, target, sizeof(target) - 1) >= 0 &&
	    stat(path, &target_st) == 0)
		entry.target_mode = target_st.st_mode;
	add_string(&strings, name);
	add_string(&strings, path);
	add_string(&strings, user_name(st->st_uid));
	add_string(&strings, user_group_name(st->st_gid));
	add_string(&strings, target);
	add_metadata(&strings, path);
	return builtin_reply_record(&entry, sizeof(entry), strings.bytes, strings.len, e);
}

int file_info_write(const char *path, struct err *e)
{
	const char *name = strrchr(path, '/') + 1;
	struct stat st;

	if (lstat(path, &st) < 0)
		return fail_errno(e, "find %s", path);
	return describe(AGENT_NO_EVENT, *name ? name : "/", path, &st, e);
}

int file_info_write_event(enum agent_event event, const char *name, const char *path, struct err *e)
{
	struct stat st;

	if (!path || lstat(path, &st) < 0)
		return describe(event, name, "", &(struct stat){ 0 }, e);
	return describe(event, name, path, &st, e);
}
