/* wick ssh and wick ssh-config, which give OpenSSH's client the same settings. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/ssh/commands.h"
#include "cli/ssh/guest_programs.h"
#include "cli/ssh/host_key.h"
#include "sandbox/store.h"

#define SSH_OPTIONS_WITH_VALUE "BbcDEeFIiJLlmOoPpQRSWw"

/* Quotes a path for the shell and for ssh alike, and keeps ssh from expanding a '%'. */
static int append_path(struct buffer *line, const char *path, struct err *e)
{
	buffer_append_u8(line, '\'');
	for (const char *at = path; *at; at++) {
		/* ssh has no way to escape a variable, and shells differ on backslashes. */
		if ((uint8_t)*at < ' ' || *at == '\\' || strncmp(at, "${", 2) == 0)
			return fail(
				e,
				"give ssh the path %s: it has a control character, '\\' or '${'; "
				"rename it",
				path);
		if (*at == '\'')
			buffer_printf(line, "'\\''");
		else if (*at == '%')
			buffer_printf(line, "%%%%");
		else
			buffer_append_u8(line, *at);
	}
	buffer_append_u8(line, '\'');
	return 0;
}

/* Writes the lines of an ssh_config block. */
static int write_settings(struct buffer *lines, struct err *e)
{
	scoped_heap char *store = store_path(".");
	scoped_heap char *wick = installed_path("wick", e);

	if (!wick)
		return -1;
	if (strchr(wick, '='))
		return fail(e,
			    "give ssh the path %s: env would take its '=' for a setting; rename it",
			    wick);
	if (!store)
		return fail(e, "find Wick's data folder: HOME is not set; set it or WICK_HOME");

	*strrchr(store, '/') = '\0';
	scoped_heap char *home = path_real(store, true);
	scoped_heap char *known_hosts = xasprintf("%s/" HOST_KEY_DIR "/" KNOWN_HOSTS, home);
	buffer_printf(lines, "ProxyCommand env WICK_HOME=");
	if (append_path(lines, home, e) < 0)
		return -1;
	buffer_append_u8(lines, ' ');
	if (append_path(lines, wick, e) < 0)
		return -1;
	/* %h would be in lower case. */
	buffer_printf(lines, " ssh-proxy '%%n'\nUserKnownHostsFile ");
	if (append_path(lines, known_hosts, e) < 0)
		return -1;
	buffer_printf(lines, "\nHostKeyAlias " HOST_KEY_ALIAS "\n"
			     "StrictHostKeyChecking yes\n"
			     "User " DEFAULT_USER "\n"
			     "ForwardAgent no\n"
			     "ForwardX11 no\n");
	buffer_append_u8(lines, '\0');
	return 0;
}

static int print_config(const struct options *options, struct err *e)
{
	scoped_buffer lines = { 0 };

	if (write_settings(&lines, e) < 0)
		return -1;
	/* An older ssh would let a quote in a host's name end the quoting in ProxyCommand. */
	printf("Host *" HOST_SUFFIX " \"!*'*\"\n");
	for (char *rest = (char *)lines.bytes; *rest;)
		printf("    %s\n", strsep(&rest, "\n"));
	return 0;
}

/* Moves ssh's own options from @words to @argv, and returns the command that follows them. */
static char **take_ssh_options(char **words, struct buffer *argv, struct err *e)
{
	while (*words && (*words)[0] == '-') {
		const char *word = *words++;
		const char *with_value = strpbrk(word, SSH_OPTIONS_WITH_VALUE);

		if (strcmp(word, "--") == 0)
			break;
		buffer_append_pointer(argv, word);
		if (!with_value || with_value[1])
			continue;
		if (!*words)
			return fail_null(e, ERR_INVALID, "ssh's option %s needs a value; give one",
					 word);
		buffer_append_pointer(argv, *words++);
	}
	return words;
}

/* ssh would report a missing or paused sandbox as a lost connection, and with its own status. */
static int check_sandbox(const char *id, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(id, e);
	scoped_heap char *helper = sandbox ? provide_helper(sandbox, NULL, e) : NULL;

	return helper ? 0 : -1;
}

/* ssh takes the first value of each setting, so the user's come first. */
static int run_ssh(const struct options *options, struct err *e)
{
	const char *target = options->operands[0], *at = strrchr(target, '@');
	const char *id = at ? at + 1 : target;
	scoped_heap char *user = at ? xasprintf("-l%.*s", (int)(at - target), target) : NULL;
	scoped_heap char *host = xasprintf("%s" HOST_SUFFIX, id);
	scoped_buffer argv = { 0 }, lines = { 0 };

	if (at == target)
		return fail(e, "'%s' names no user; give USER@SANDBOX, or SANDBOX", target);
	buffer_append_pointer(&argv, "ssh");
	if (user)
		buffer_append_pointer(&argv, user);

	char **command = take_ssh_options(options->operands + 1, &argv, e);
	if (!command || write_settings(&lines, e) < 0 || check_sandbox(id, e) < 0)
		return -1;
	for (char *rest = (char *)lines.bytes; *rest;) {
		buffer_append_pointer(&argv, "-o");
		buffer_append_pointer(&argv, strsep(&rest, "\n"));
	}
	/* A shared connection may lead to a sandbox of the same name in another store. */
	buffer_append_pointer(&argv, "-oControlPath=none");
	buffer_append_pointer(&argv, "--");
	buffer_append_pointer(&argv, host);
	while (*command)
		buffer_append_pointer(&argv, *command++);
	buffer_append_pointer(&argv, NULL);
	execvp("ssh", (char **)argv.bytes);
	(void)fail_errno(e, "start ssh");
	return advise(e, "install OpenSSH's client");
}

const struct subcommand ssh_command = {
	.name = "ssh",
	.help = "Usage: wick ssh [USER@]SANDBOX [SSH_OPTION]... [--] [COMMAND]...\n"
		"Run ssh against a running sandbox. The image needs no SSH server, and no port is "
		"opened.\n"
		"\n"
		"Options for ssh follow the sandbox, as in 'wick ssh dev -N -L "
		"8080:localhost:80'.\n"
		"For scp, sftp, rsync and editors, see 'wick ssh-config --help'.\n",
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.run = run_ssh,
};

const struct subcommand ssh_config_command = {
	.name = "ssh-config",
	.help = "Usage: wick ssh-config\n"
		"Print a block for ~/.ssh/config. With it, each sandbox of this store is the host "
		"NAME" HOST_SUFFIX "\n"
		"for ssh, scp, sftp, rsync and editors. Put it before any 'Host *' block.\n",
	.run = print_config,
};
