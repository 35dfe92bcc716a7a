#include "cli/print.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

int print_json(json_t *owned)
{
	json_dumpf(owned, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	json_decref(owned);
	return putchar('\n') < 0;
}

void print_line(struct buffer *line)
{
	text_sanitize((char *)line->bytes, line->len);
	printf("%.*s\n", (int)line->len, line->bytes);
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *text = xvasprintf(format, args);
	va_end(args);
	text_sanitize(text, strlen(text));
	(void)fprintf(stderr, "wick: %s\n", text);
}

char *date_at(json_t *object, const char *key)
{
	const time_t time = number_at(object, key);
	char date[sizeof("2000-01-01 00:00")] = "";
	struct tm local;

	if (localtime_r(&time, &local))
		(void)strftime(date, sizeof(date), "%F %R", &local);
	return xstrdup(date);
}
