/* wick ssh-proxy: an SSH server for one connection, on the standard streams. */
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/thread.h"
#include "cli/ssh/commands.h"
#include "cli/ssh/connection.h"
#include "cli/ssh/guest_programs.h"
#include "cli/ssh/host_key.h"

#define CHUNK_SIZE (64 * KiB)
/* ssh says that its output has no reader only to a server whose name begins like this. */
#define SERVER_NAME "OpenSSH_compatible_Wick"

/* libssh needs one socket, and ssh gives two pipes. Two threads join those to this end. */
static int relay_socket;

static void *relay_input(void *unused)
{
	char chunk[CHUNK_SIZE];
	ssize_t got;

	while ((got = read(STDIN_FILENO, chunk, sizeof(chunk))) > 0 &&
	       write_all(relay_socket, chunk, got) == 0)
		continue;
	shutdown(relay_socket, SHUT_WR);
	return NULL;
}

/* This drops what a departed client cannot take, so that libssh still reads all that it sent. */
static void *relay_output(void *unused)
{
	char chunk[CHUNK_SIZE];
	ssize_t got;

	while ((got = read(relay_socket, chunk, sizeof(chunk))) > 0)
		(void)!write_all(STDOUT_FILENO, chunk, got);
	return NULL;
}

static int open_transport(struct err *e)
{
	pthread_t thread;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(e, "make a socket for SSH");

	scoped_fd ours = ends[0];
	relay_socket = ends[1];
	fd_set_nonblocking(ours);
	if (thread_start(&thread, relay_input, NULL, e) < 0 ||
	    thread_start(&thread, relay_output, NULL, e) < 0)
		return -1;
	return fd_take(&ours);
}

/* Takes the key and the socket. */
static int exchange_keys(ssh_session session, ssh_key key, int fd, struct err *e)
{
	ssh_bind server = ssh_bind_new();
	int result = 0;

	if (ssh_bind_options_set(server, SSH_BIND_OPTIONS_PROCESS_CONFIG, &(bool){ false }) < 0 ||
	    ssh_bind_options_set(server, SSH_BIND_OPTIONS_IMPORT_KEY, key) < 0 ||
	    ssh_bind_options_set(server, SSH_BIND_OPTIONS_BANNER, SERVER_NAME) < 0 ||
	    ssh_bind_accept_fd(server, session, fd) != SSH_OK)
		result = fail(e, "set up SSH: %s; check libssh", ssh_get_error(server));
	else if (ssh_handle_key_exchange(session) != SSH_OK)
		result = fail(e, "agree on keys with the SSH client: %s; see 'wick ssh-config'",
			      ssh_get_error(session));
	ssh_bind_free(server);
	return result;
}

/*
 * ssh sends SIGHUP as it exits, and shares its terminal's signals. The end of the input says the
 * same, and lets the commands end in order.
 */
static void prepare_process(void)
{
	static const int ignored[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE };
	struct rlimit files;

	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
		(void)signal(ignored[i], SIG_IGN);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) /* each channel takes about ten */
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static struct sandbox *open_host(const char *host, struct err *e)
{
	const char *dot = strrchr(host, '.');
	const size_t len = dot && strcmp(dot, HOST_SUFFIX) == 0 ? (size_t)(dot - host) :
								  strlen(host);
	scoped_heap char *id = xasprintf("%.*s", (int)len, host);

	return sandbox_open(id, e);
}

static int serve(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = open_host(options->operands[0], e);
	scoped_heap char *helper = sandbox ? provide_helper(sandbox, NULL, e) : NULL;
	/* ssh reads its known hosts only once it has the server's greeting. */
	ssh_key key = helper ? host_key_load(e) : NULL;

	if (!key)
		return -1;
	prepare_process();

	const int fd = open_transport(e);
	if (fd < 0)
		return -1;

	ssh_session session = ssh_new();
	int result = exchange_keys(session, key, fd, e);
	if (result == 0)
		result = connection_serve(session, sandbox, e);
	ssh_free(session);
	return result;
}

const struct subcommand ssh_proxy_command = {
	.name = "ssh-proxy",
	.help = "Usage: wick ssh-proxy SANDBOX[" HOST_SUFFIX "]\n"
		"Serve one SSH connection to a sandbox on standard input and output, as ssh's "
		"ProxyCommand.\n"
		"It asks for no password or key, so never connect it to a network.\n",
	.operands_min = 1,
	.operands_max = 1,
	.run = serve,
};
