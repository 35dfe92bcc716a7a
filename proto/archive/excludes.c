/* Matches paths against the patterns that keep them out of an archive. */
#include <fnmatch.h>
#include <string.h>

#include "proto/archive/archive.h"

bool archive_excludes(const char *patterns, const char *path)
{
	const char *slash = strrchr(path, '/');
	char pattern[PATH_MAX];

	if (!patterns || !*patterns)
		return false;

	/* Inside ".git", "db" would match some of the objects, and "build" a branch. */
	const bool is_in_git = strncmp(path, ".git/", strlen(".git/")) == 0 ||
			       strstr(path, "/.git/");
	for (const char *end; *patterns; patterns = end + (*end != '\0')) {
		end = strchrnul(patterns, '\n');

		const size_t len = min_u64(end - patterns - (end > patterns && end[-1] == '/'),
					   PATH_MAX - 1);
		*(char *)mempcpy(pattern, patterns, len) = '\0';

		const char *rooted = pattern + (*pattern == '/') +
				     2 * (strncmp(pattern, "./", 2) == 0);
		const bool is_for_name = !strchr(pattern, '/');
		if (!(is_for_name && is_in_git) &&
		    fnmatch(rooted, is_for_name && slash ? slash + 1 : path, FNM_PATHNAME) == 0)
			return true;
	}
	return false;
}

bool archive_excludes_within(const char *patterns, const char *path)
{
	if (!patterns || !*patterns)
		return false;

	scoped_heap char *copy = xstrdup(path);
	for (char *end = strchr(copy, '\0'); end; end = strrchr(copy, '/')) {
		*end = '\0';
		if (archive_excludes(patterns, copy))
			return true;
	}
	return false;
}
