#include "guest/agent/builtins/file_info.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/fd.h"

int record_write(const void *fixed, size_t len, const void *strings, size_t strings_len,
		 struct err *e)
{
	const struct message_header header = { .type = AGENT_RECORD, .len = len + strings_len };
	scoped_buffer whole = { 0 };

	buffer_append(&whole, &header, sizeof(header));
	buffer_append(&whole, fixed, len);
	buffer_append(&whole, strings, strings_len);
	return write_all(STDOUT_FILENO, whole.bytes, whole.len) < 0 ? fail_errno(e, "reply") : 0;
}

static void add_text(struct buffer *strings, const char *text)
{
	buffer_append(strings, text, strlen(text) + 1);
}

static void add_metadata(struct buffer *strings, const char *path)
{
	char names[2 * AGENT_METADATA_MAX], value[AGENT_METADATA_MAX + 1];
	const ssize_t len = listxattr(path, names, sizeof(names));

	for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
		const ssize_t got = strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX)) == 0 ?
					    getxattr(path, name, value, sizeof(value) - 1) :
					    -1;

		if (got < 0 || strings->len > AGENT_REPLY_MAX / 2)
			continue;
		value[got] = '\0';
		add_text(strings, name + strlen(METADATA_PREFIX));
		add_text(strings, value);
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
	struct stat behind;

	if (S_ISLNK(st->st_mode) && readlink(path, target, sizeof(target) - 1) >= 0 &&
	    stat(path, &behind) == 0)
		entry.target_mode = behind.st_mode;
	add_text(&strings, name);
	add_text(&strings, path);
	add_text(&strings, user_name(st->st_uid));
	add_text(&strings, user_group_name(st->st_gid));
	add_text(&strings, target);
	add_metadata(&strings, path);
	return record_write(&entry, sizeof(entry), strings.bytes, strings.len, e);
}

int entry_write(const char *path, struct err *e)
{
	const char *name = strrchr(path, '/') + 1;
	struct stat st;

	if (lstat(path, &st) < 0)
		return fail_errno(e, "find %s", path);
	return describe(AGENT_NO_EVENT, *name ? name : "/", path, &st, e);
}

int entry_write_event(enum agent_event event, const char *name, const char *path, struct err *e)
{
	struct stat st;

	if (!path || lstat(path, &st) < 0)
		return describe(event, name, "", &(struct stat){ 0 }, e);
	return describe(event, name, path, &st, e);
}

char *path_resolve(const char *path, const struct user *user)
{
	const bool names_home = *path == '~' && (!path[1] || path[1] == '/');
	scoped_heap char *whole = xasprintf("%s/%s", *path == '/' ? "" : user->home,
					    path + names_home);
	char *clean = xzalloc(strlen(whole) + sizeof("/")), *end = clean, *rest = whole;

	for (const char *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			end = memrchr(clean, '/', end - clean) ?: clean;
		else if (*name && strcmp(name, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), name);
	}
	if (end == clean)
		*end++ = '/';
	*end = '\0';
	return clean;
}
