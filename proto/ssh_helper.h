/*
 * The command line of the SSH helper, a static program that wick-ssh copies into a guest when it is
 * first needed. Each SSH channel runs it as an ordinary command:
 *
 *	HELPER [--home] ACTION [ARGUMENT]...
 *
 * The host always brings its own release's helper, so this interface has no versions.
 */
#pragma once

#define SSH_HELPER_FILE "guest/ssh-helper" /* among the installed files */
#define SSH_HELPER_HOME "--home"	   /* starts in the user's home, if that exists */

#define SSH_HELPER_SHELL "shell"
#define SSH_HELPER_EXEC "exec" /* COMMAND: a line for the user's shell */
#define SSH_HELPER_SFTP "sftp"
#define SSH_HELPER_FIND "find" /* PROGRAM: exits with ENOENT unless it is in the PATH */
/* HOST PORT: writes one byte once it has connected, and then relays its input and output. */
#define SSH_HELPER_CONNECT "connect"
