/*
 * A service that runs each client's shell script in a sandbox of its own, from a warm pool.
 *
 *	cc -pthread -o pool libwick/examples/pool.c $(pkg-config --cflags --libs wick)
 *	./pool shell.sock [TEMPLATE] &
 *	echo 'uname -a' | socat -t 60 - UNIX:shell.sock
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <wick.h>

#define WARM_SANDBOXES 4
#define CLIENTS_AT_ONCE 8

static struct wick_pool *pool;
static int listener;

static void serve(int client)
{
	const struct wick_command shell = {
		.size = sizeof(shell),
		.arguments = (const char *[]){ "sh", NULL },
		.timeout_ms = 60000,
		.max_output = 1000000,
	};
	const int streams[] = { client, client, client };
	struct wick_result result = { .size = sizeof(result) };
	struct wick_error error;
	struct wick_sandbox *sandbox = wick_pool_claim(pool, -1, &error);

	if (sandbox && wick_wait(wick_exec(sandbox, &shell, streams), &result, &error) == 0)
		printf("%s: %s, %d\n", wick_sandbox_id(sandbox), result.reason, result.exit_status);
	else
		printf("%s\n", error.message);
	(void)fflush(stdout);
	wick_sandbox_close(sandbox); /* which ends it */
}

static void *take_clients(void *unused)
{
	for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
		serve(client);
	return unused;
}

int main(int argc, char **argv)
{
	const struct wick_spec spec = { .size = sizeof(spec),
					.template_name = argc > 2 ? argv[2] : NULL };
	struct sockaddr_un address = { AF_UNIX };
	struct wick_error error;
	struct wick *wick = wick_open(NULL, &error);

	pool = wick ? wick_pool_open(wick, &spec, WARM_SANDBOXES, &error) : NULL;
	if (!pool) {
		(void)fprintf(stderr, "%s\n", error.message);
		return 1;
	}
	(void)snprintf(address.sun_path, sizeof(address.sun_path), "%s",
		       argc > 1 ? argv[1] : "shell.sock");
	listener = socket(AF_UNIX, SOCK_STREAM, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, SOMAXCONN) < 0) {
		perror(address.sun_path);
		return 1;
	}
	for (int i = 1; i < CLIENTS_AT_ONCE; i++)
		pthread_create(&(pthread_t){ 0 }, NULL, take_clients, NULL);
	take_clients(NULL);
	perror("accept");
	return 1;
}
