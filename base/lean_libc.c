/* What lean_libc.ld puts in the place of glibc's own. */
#include <stddef.h>

void *do_nothing(void);
const char *untranslated(const char *domain, const char *message, int category);

void *do_nothing(void)
{
	return NULL;
}

const char *untranslated(const char *domain, const char *message, int category)
{
	return message;
}
