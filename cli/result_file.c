#include "cli/result_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"

void result_close(struct result_file *file)
{
	fd_drop(&file->dir);
	fd_drop(&file->stream);
	json_decref(file->extra);
}

/* Any other link is replaced and not followed, since a workspace's changes may have brought it. */
static bool is_stream(const char *path)
{
	struct stat st;

	if (!*path || path[strlen(path) - 1] == '/')
		return true; /* and fails to open */
	if (lstat(path, &st) < 0 || S_ISREG(st.st_mode))
		return false;
	return !S_ISLNK(st.st_mode) || strncmp(path, "/dev/std", strlen("/dev/std")) == 0 ||
	       strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0 ||
	       strncmp(path, "/proc/self/fd/", strlen("/proc/self/fd/")) == 0;
}

int result_open(struct result_file *file, const char *path, struct err *e)
{
	file->path = path;
	file->extra = json_object();
	if (!path)
		return 0;

	scoped_heap char *copy = xstrdup(path);
	if (is_stream(path))
		file->stream = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
	else
		file->dir = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (file->stream < 0 && (file->dir < 0 || faccessat(file->dir, ".", W_OK, 0) < 0))
		return fail_errno(e, "write --result '%s'", path);
	return 0;
}

static int write_result(struct result_file *file, const json_t *json)
{
	scoped_heap char *text = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
	scoped_heap char *line = xasprintf("%s\n", text), *copy = xstrdup(file->path);
	const char *name = basename(copy);

	if (file->stream < 0 && (unlinkat(file->dir, name, 0) == 0 || errno == ENOENT))
		file->stream = openat(file->dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				      0666);
	return file->stream < 0 ? -1 : write_all(file->stream, line, strlen(line));
}

int result_finish(struct result_file *file, int status, struct err *e)
{
	json_auto_t *json = exec_result_json(&file->result, status < 0 ? e : NULL);

	json_object_update(json, file->extra);
	if (file->path && write_result(file, json) < 0 && status == 0)
		return fail_errno(e, "write --result '%s'", file->path);
	return status < 0 ? -1 : exec_result_status(&file->result);
}
