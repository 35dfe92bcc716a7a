#include "service/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define DRAIN_POLL_MS 20
#define REAP_PERIOD_MS 250
#define HEAP_KEPT (8 * MiB)

static void notify_systemd(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET") ?: "";
	struct sockaddr_un address = { AF_UNIX };
	scoped_fd fd = *path ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	const size_t len = min_u64(strlen(path), sizeof(address.sun_path));

	memcpy(address.sun_path, path, len);
	if (*path == '@')
		address.sun_path[0] = '\0';
	if (fd >= 0)
		sendto(fd, state, strlen(state), 0, (struct sockaddr *)&address,
		       offsetof(struct sockaddr_un, sun_path) + len);
}

static bool variable_is(const char *name, const char *value)
{
	return strcmp(getenv(name) ?: "", value) == 0;
}

/* A desktop's shells inherit the last two variables, so it takes more than their being set. */
bool daemon_is_under_systemd(void)
{
	struct stat output = { 0 };

	fstat(STDOUT_FILENO, &output);

	scoped_heap char *stream = xasprintf("%ju:%ju", (uintmax_t)output.st_dev,
					     (uintmax_t)output.st_ino);
	scoped_heap char *pid = xasprintf("%d", getpid());
	return getenv_or_null("NOTIFY_SOCKET") || variable_is("JOURNAL_STREAM", stream) ||
	       variable_is("SYSTEMD_EXEC_PID", pid);
}

int daemon_prepare(struct err *e)
{
	struct rlimit files;
	sigset_t stops;

	mallopt(M_ARENA_MAX, 1);	/* malloc_trim() leaves the top of any other arena */
	mallopt(M_MMAP_THRESHOLD, MiB); /* a stream's windows must not cost system calls */
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	json_set_alloc_funcs(xzalloc, free); /* or each json_pack() could fail */
	json_object_seed(0);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	(void)signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGHUP);
	sigprocmask(SIG_BLOCK, &stops, NULL);

	const int fd = signalfd(-1, &stops, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? fail_errno(e, "watch for signals") : fd;
}

void daemon_announce(const struct http_server *server, json_t *details)
{
	const bool has_tls = server->certificate || server->identity;
	scoped_heap char *url = xasprintf("http%s://%s", has_tls ? "s" : "", server->address);

	if (!server->identity)
		printf("export E2B_API_URL=%s E2B_SANDBOX_URL=%s\n", url, url);
	(void)fflush(stdout);
	json_object_set_new(details, "url", json_string(url));
	log_event("info", "listen", details);
	notify_systemd("READY=1");
}

/*
 * A container's first process inherits every keeper. The kernel gives orphans to the main thread,
 * and __WNOTHREAD spares the children whose exit status other threads wait for.
 */
void daemon_await_stop(int signal_fd)
{
	while (poll(&(struct pollfd){ signal_fd, POLLIN }, 1, REAP_PERIOD_MS) <= 0) {
		while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
			continue;
	}
}

uint64_t daemon_begin_drain(struct http_server *server, int signal_fd)
{
	(void)!read(signal_fd, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo));
	server->is_draining = true;
	notify_systemd("STOPPING=1");
	log_event("info", "drain", json_pack("{si}", "requests", (int)server->open_requests));
	return monotonic_ns() + server->drain_s * NS_PER_S;
}

void daemon_await_requests(const struct http_server *server, int signal_fd, uint64_t deadline)
{
	while (server->open_requests && monotonic_ns() < deadline &&
	       poll(&(struct pollfd){ signal_fd, POLLIN }, 1, DRAIN_POLL_MS) == 0)
		continue;
}

void daemon_exit(const struct http_server *server, int status)
{
	log_event("info", "stop", json_pack("{si}", "requests", (int)server->open_requests));
	_exit(status);
}
