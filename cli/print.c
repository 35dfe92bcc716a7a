#include "cli/print.h"

#define CHANGES_SHOWN_MAX 100 /* of each kind */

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

void say_to(int fd, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *text = xvasprintf(format, args);
	va_end(args);
	text_sanitize(text, strlen(text));
	dprintf(fd, "wick: %s\n", text);
}

void print_changes(const struct changes *changes, json_t *report, const char *dir)
{
	scoped_buffer lines = { 0 };

	changes_describe(changes, "wick: ", CHANGES_SHOWN_MAX, &lines);
	if (lines.len)
		(void)fwrite(lines.bytes, 1, lines.len, stderr);
	if (changes_include_withheld(changes))
		say("'wick diff %s' shows what is withheld, and 'wick apply PATH' takes it", dir);
	if (report)
		changes_report(changes, report);
}

void print_review_count(const struct sandbox *sandbox, size_t count)
{
	if (count)
		say("%zu change%s for review; see 'wick diff %s', and then 'wick apply %s'", count,
		    count == 1 ? " waits" : "s wait", sandbox_id(sandbox), sandbox_id(sandbox));
	else
		say("nothing has changed");
}

void print_published_ports(struct sandbox *sandbox)
{
	json_auto_t *network = sandbox_network(sandbox);
	json_t *ports = json_object_get(network, "publish");

	for (size_t i = 0; i < json_array_size(ports); i++)
		say("published %s", text_in(ports, i));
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
