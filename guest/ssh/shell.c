/* Runs the user's shell, or a command line on an image that has no shell. */
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "guest/ssh/actions.h"

#define DEFAULT_SHELL "/bin/sh"
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static const struct passwd *find_own_account(void)
{
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *account = NULL;

	while (file && (account = fgetpwent(file)) && account->pw_uid != getuid())
		continue;
	if (file)
		(void)fclose(file);
	return account;
}

/* An image's own user often has a shell that refuses logins, which `wick exec` ignores too. */
static const char *choose_shell(const struct passwd *account)
{
	const char *shell = account ? account->pw_shell : "";
	const char *name = basename(shell);

	if (access(shell, X_OK) == 0 && strcmp(name, "false") != 0 && strcmp(name, "nologin") != 0)
		return shell;
	return access(DEFAULT_SHELL, X_OK) == 0 ? DEFAULT_SHELL : NULL;
}

/* Unquotes the word at @line, in place. Returns the rest; or NULL if it needs a real shell. */
static char *take_word(char *line)
{
	char *to = line, quote = 0;

	for (; *line && (quote || !strchr(" \t", *line)); line++) {
		if (*line == '\\' && line[1] &&
		    (!quote || (quote == '"' && strchr("\"\\$`", line[1]))))
			*to++ = *++line;
		else if (*line == quote)
			quote = 0;
		else if (!quote && strchr("'\"", *line))
			quote = *line;
		else if (quote != '\'' && strchr(quote ? "$`" : "$`|&;<>()\n", *line))
			return NULL;
		else
			*to++ = *line;
	}
	line += *line != '\0';
	*to = '\0';
	return quote ? NULL : line;
}

static int execute(char *const *argv)
{
	execvp(argv[0], argv);

	const int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	(void)fprintf(stderr, "wick: run %s in the sandbox: %s\n", argv[0], strerror(errno));
	return status;
}

static int execute_words(char *line, struct err *e)
{
	scoped_buffer argv = { 0 };

	while (line && *(line += strspn(line, " \t"))) {
		buffer_append_pointer(&argv, line);
		line = take_word(line);
	}
	if (!line || !argv.len)
		return fail(e, "run a shell: the image has no " DEFAULT_SHELL
			       "; give one program and its arguments");
	buffer_append_pointer(&argv, NULL);
	return execute((char **)argv.bytes);
}

/* This is no login shell, since /etc/profile would replace the image's PATH. */
int shell_run(char **argv, struct err *e)
{
	const struct passwd *account = find_own_account();
	const char *shell = choose_shell(account);

	if (account) {
		setenv("USER", account->pw_name, false);
		setenv("LOGNAME", account->pw_name, false);
	}
	if (!shell)
		return execute_words(argv[0], e);
	setenv("SHELL", shell, false);
	return execute((char *[]){ (char *)shell, argv[0] ? "-c" : NULL, argv[0], NULL });
}

int shell_find_program(char **argv, struct err *e)
{
	scoped_heap char *dirs = xstrdup(getenv("PATH") ?: "");
	char *rest = dirs;

	for (const char *dir; (dir = strsep(&rest, ":"));) {
		scoped_heap char *path = xasprintf("%s/%s", *dir ? dir : ".", argv[0]);

		if (access(path, X_OK) == 0)
			return 0;
	}
	return ENOENT;
}
