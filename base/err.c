#include "base/err.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *usual_remedy(int errnum)
{
	switch (errnum) {
	case ENOENT:
	case ENOTDIR:
		return "check the path";
	case EISDIR:
		return "name a file";
	case EACCES:
	case EPERM:
		return "check the permissions";
	case EROFS:
		return "use a writable file system";
	case ENOSPC:
	case EDQUOT:
		return "free some space";
	case EADDRINUSE:
		return "remove the old socket or choose another path";
	case EMFILE:
		return "raise the limit on open files";
	case ENOMEM:
		return "free some memory or ask for less";
	default:
		return NULL;
	}
}

/* Cuts the middle of a text that is too long, since the cause stands at the end. */
static void store(struct err *e, const char *text)
{
	const int half = (sizeof(e->text) - sizeof("...")) / 2;
	size_t len = strlen(text);

	if (len < sizeof(e->text))
		memcpy(e->text, text, len + 1);
	else
		(void)snprintf(e->text, sizeof(e->text), "%.*s...%.*s", half, text, half,
			       text + len - half);
}

static void join(struct err *e, const char *first, const char *separator, const char *second)
{
	scoped_heap char *joined = xasprintf("%s%s%s", first, separator, second);

	store(e, joined);
}

void err_set(struct err *e, enum err_code code, int errnum, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *text = xvasprintf(format, args);
	va_end(args);

	e->code = code;
	e->errnum = errnum;
	store(e, text);
	if (errnum)
		join(e, e->text, ": ", strerror(errnum));
	if (usual_remedy(errnum))
		join(e, e->text, "; ", usual_remedy(errnum));
}

void err_prefix(struct err *e, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *context = xvasprintf(format, args);
	va_end(args);
	join(e, context, ": ", e->text);
}

void err_advise(struct err *e, const char *format, ...)
{
	char *last_clause = strrchr(e->text, ';');
	va_list args;

	if (last_clause && usual_remedy(e->errnum))
		*last_clause = '\0';
	va_start(args, format);
	scoped_heap char *remedy = xvasprintf(format, args);
	va_end(args);
	join(e, e->text, "; ", remedy);
}
