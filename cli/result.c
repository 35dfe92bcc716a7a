#include "cli/result.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/outcome.h"

void result_close(struct result_file *file)
{
	fd_drop(&file->folder);
	fd_drop(&file->stream);
	json_decref(file->more);
}

int result_open(struct result_file *file, const char *path, struct err *e)
{
	struct stat st;

	file->path = path;
	file->more = json_object();
	if (!path)
		return 0;

	/* A link, such as /dev/fd/3, or a FIFO. A folder fails here too. */
	scoped_heap char *copy = xstrdup(path);
	if (!*path || path[strlen(path) - 1] == '/' ||
	    (lstat(path, &st) == 0 && !S_ISREG(st.st_mode)))
		file->stream = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
	else
		file->folder = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (file->stream < 0 && (file->folder < 0 || faccessat(file->folder, ".", W_OK, 0) < 0))
		return fail_errno(e, "write --result '%s'", path);
	return 0;
}

int result_finish(struct result_file *file, int status, struct err *e)
{
	const int exit_status = status < 0 ? -1 : outcome_status(&file->result);

	if (!file->path)
		return exit_status;

	json_auto_t *json = outcome_json(&file->result, status < 0 ? e : NULL);
	json_object_update(json, file->more);

	scoped_heap char *text = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
	scoped_heap char *line = xasprintf("%s\n", text), *copy = xstrdup(file->path);
	const int written = file->stream >= 0 ? write_all(file->stream, line, strlen(line)) :
						file_replace(file->folder, basename(copy), line,
							     strlen(line), IN_CACHE);
	if (written < 0 && status == 0)
		return fail_errno(e, "write --result '%s'", file->path);
	return exit_status;
}
