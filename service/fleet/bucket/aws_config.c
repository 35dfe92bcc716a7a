#include "service/fleet/bucket/aws_config.h"

#include <ctype.h>

#define FILE_MAX MiB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct parser {
	bool is_config; /* whose sections are "[profile NAME]", and not "[NAME]" */
	json_t *profiles;
	json_t *section; /* NULL in a section that is no profile */
	size_t indent;	 /* of the last setting; a deeper line continues that */
};

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return text + strspn(text, " \t");
}

static bool begin_section(struct parser *parser, char *line)
{
	char *end = strchr(line, ']');

	if (!end)
		return false;
	*end = '\0';
	parser->section = NULL;
	parser->indent = SIZE_MAX;

	char *name = trim(line + 1);
	if (parser->is_config && strcmp(name, "default") != 0) {
		const size_t len = strcspn(name, " \t");

		if (len != strlen("profile") || !has_prefix(name, "profile"))
			return true;
		name = trim(name + len);
	}
	if (!json_object_get(parser->profiles, name))
		json_object_set_new(parser->profiles, name, json_object());
	parser->section = json_object_get(parser->profiles, name);
	return true;
}

/* A comment after a value needs a space before it, since secrets may have these characters. */
static void cut_comment(char *value)
{
	for (char *at = value; *at; at++) {
		if (isblank((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';')) {
			*at = '\0';
			return;
		}
	}
}

static bool parse_line(struct parser *parser, char *line)
{
	const size_t indent = strspn(line, " \t");

	line = trim(line);
	if (!*line || *line == '#' || *line == ';')
		return true;
	if (*line == '[')
		return begin_section(parser, line);
	if (indent > parser->indent)
		return true;
	parser->indent = indent;

	char *value = strpbrk(line, "=:");
	if (!value)
		return false;
	*value++ = '\0';
	cut_comment(value);
	value = trim(value);
	for (char *at = line; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (*value)
		json_object_set_new(parser->section, trim(line), json_string_nocheck(value));
	return true;
}

/* Errors give a line's number and never its text, which may be a secret. */
static int parse_file(struct parser *parser, const char *path, struct err *e)
{
	scoped_buffer content = { 0 };

	if (file_read_at(AT_FDCWD, path, FILE_MAX, &content) < 0)
		return errno == EFBIG ? fail(e, "read %s: it is over 1 MiB; shorten it", path) :
					fail_errno(e, "read %s", path);

	char *rest = (char *)content.bytes;
	if (strlen(rest) != content.len)
		return fail(e, "read %s: it has NUL bytes, as UTF-16 does; save it as UTF-8", path);
	if (has_prefix(rest, BYTE_ORDER_MARK))
		rest += strlen(BYTE_ORDER_MARK);
	for (size_t number = 1; rest; number++) {
		if (!parse_line(parser, strsep(&rest, "\n")))
			return fail(e,
				    "read %s: line %zu is neither [NAME] nor NAME = VALUE; mend it",
				    path, number);
	}
	return 0;
}

static int read_file(json_t *profiles, bool is_config, struct err *e)
{
	const char *given = getenv_or_null(is_config ? "AWS_CONFIG_FILE" :
						       "AWS_SHARED_CREDENTIALS_FILE");
	const char *usual = is_config ? "~/.aws/config" : "~/.aws/credentials",
		   *name = given ?: usual;
	const char *home = getenv_or_null("HOME");
	const bool is_in_home = has_prefix(name, "~/");

	if (is_in_home && !home)
		return 0;

	/* A service's HOME is often a folder that it may not enter. */
	scoped_heap char *path = is_in_home ? xasprintf("%s%s", home, name + 1) : xstrdup(name);
	if (access(path, F_OK) < 0 && (errno == ENOENT || !given))
		return 0;

	struct parser parser = { .is_config = is_config, .profiles = profiles, .indent = SIZE_MAX };
	return parse_file(&parser, path, e);
}

json_t *aws_config_read(struct err *e)
{
	json_auto_t *profiles = json_object();

	/* Where both have a setting, the credentials file wins. */
	if (read_file(profiles, true, e) < 0 || read_file(profiles, false, e) < 0)
		return NULL;
	return json_incref(profiles);
}

const char *aws_profile_name(void)
{
	return getenv_or_null("AWS_PROFILE") ?: "default";
}

char *aws_region(void)
{
	const char *given = getenv_or_null("AWS_REGION") ?: getenv_or_null("AWS_DEFAULT_REGION");

	if (given)
		return xstrdup(given);

	/* A bad file must not stop those who don't need it, and S3 names a wrong region. */
	struct err ignored;
	json_auto_t *profiles = aws_config_read(&ignored);
	json_t *profile = json_object_get(profiles, aws_profile_name());
	return xstrdup(text_or_null_at(profile, "region") ?: "us-east-1");
}
