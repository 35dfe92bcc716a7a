/* What lean_libc.ld puts in the place of glibc's own. */
#include <ctype.h>
#include <stddef.h>
#include <stdint.h>

void *do_nothing(void);
const char *untranslated(const char *domain, const char *message, int category);
int compare(const char *a, const char *b);
int compare_start(const char *a, const char *b, size_t len);
int compare_caseless(const char *a, const char *b);
int compare_start_caseless(const char *a, const char *b, size_t len);
char *copy_padded(char *to, const char *from, size_t len);

void *do_nothing(void)
{
	return NULL;
}

const char *untranslated(const char *domain, const char *message, int category)
{
	return message;
}

int compare_start(const char *a, const char *b, size_t len)
{
	for (; len && *a && *a == *b; len--, a++, b++)
		continue;
	return len ? (uint8_t)*a - (uint8_t)*b : 0;
}

int compare(const char *a, const char *b)
{
	return compare_start(a, b, SIZE_MAX);
}

int compare_start_caseless(const char *a, const char *b, size_t len)
{
	for (; len && *a && tolower((uint8_t)*a) == tolower((uint8_t)*b); len--, a++, b++)
		continue;
	return len ? tolower((uint8_t)*a) - tolower((uint8_t)*b) : 0;
}

int compare_caseless(const char *a, const char *b)
{
	return compare_start_caseless(a, b, SIZE_MAX);
}

char *copy_padded(char *to, const char *from, size_t len)
{
	for (size_t i = 0; i < len; i++)
		to[i] = *from ? *from++ : '\0';
	return to;
}
