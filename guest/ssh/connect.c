/* Carries one forwarded connection between the standard streams and a socket. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>

#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "base/thread.h"
#include "guest/ssh/actions.h"
#include "guest/ssh/resolver.h"

#define CHUNK_SIZE (64 * KiB)

static int connect_tcp(const char *host, const char *port_text, struct err *e)
{
	uint64_t port;

	if (!parse_u64(port_text, strlen(port_text), UINT16_MAX, &port))
		return fail(e, "connect to port '%s': it is invalid; give a number", port_text);

	const struct host_addresses found = resolve_host(host);
	if (!found.count)
		return fail(e, "look up %s in the sandbox: it is unknown; see 'wick allow --help'",
			    host);
	for (size_t i = 0; i < found.count; i++) {
		union socket_address to;
		const socklen_t len = address_to_socket(&found.list[i], port, &to);
		scoped_fd fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

		if (fd >= 0 && connect(fd, &to.any, len) == 0) {
			setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
			return fd_take(&fd);
		}
		if (i == 0)
			(void)fail_errno(e, "connect to %s:%s in the sandbox", host, port_text);
	}
	return advise(e, "start a server there");
}

static int connect_unix(const char *path, struct err *e)
{
	const int fd = unix_connect(path, e);

	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return fd;
}

/* Returns whether it has reached the end of @from. */
static bool copy(int from, int to)
{
	char chunk[CHUNK_SIZE];
	ssize_t got;

	while ((got = read(from, chunk, sizeof(chunk))) > 0) {
		if (write_all(to, chunk, got) < 0)
			return false;
	}
	return got == 0;
}

static void *send_input(void *server)
{
	copy(STDIN_FILENO, *(int *)server);
	shutdown(*(int *)server, SHUT_WR);
	return NULL;
}

int connect_and_relay(char **argv, struct err *e)
{
	static int server; /* the thread may outlast this call */
	pthread_t sender;

	(void)signal(SIGPIPE, SIG_IGN);
	server = *argv[0] == '/' ? connect_unix(argv[0], e) : connect_tcp(argv[0], argv[1], e);
	if (server < 0 || thread_start(&sender, send_input, &server, e) < 0)
		return -1;
	if (write_all(STDOUT_FILENO, "", 1) < 0 || !copy(server, STDOUT_FILENO))
		return EXIT_FAILURE;
	/* The server may still be reading. */
	close(STDOUT_FILENO);
	pthread_join(sender, NULL);
	return 0;
}
