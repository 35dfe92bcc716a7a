#include "cli/system_file.h"

#include <fcntl.h>

#include "base/file.h"

#define TEXT_MAX (16 * MiB) /* /proc/cpuinfo has some KiB for each CPU */

char *system_file_line(const char *path)
{
	scoped_buffer text = { 0 };

	if (file_read_at(AT_FDCWD, path, TEXT_MAX, &text) < 0)
		return xstrdup("");
	return xasprintf("%.*s", (int)strcspn((char *)text.bytes, "\n"), text.bytes);
}

char *system_file_field(const char *path, const char *name)
{
	scoped_buffer text = { 0 };

	if (file_read_at(AT_FDCWD, path, TEXT_MAX, &text) < 0)
		return xstrdup("");
	for (char *rest = (char *)text.bytes, *line; (line = strsep(&rest, "\n"));) {
		if (strncmp(line, name, strlen(name)) != 0)
			continue;
		line += strlen(name);
		line += strspn(line, " \t");
		if (*line != ':' && *line != '=')
			continue;
		line += 1 + strspn(line + 1, " \t\"");
		return xstrdup(strsep(&line, "\""));
	}
	return xstrdup("");
}
