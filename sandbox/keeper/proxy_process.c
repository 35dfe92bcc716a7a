#include "sandbox/keeper/proxy_process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/net/unix_socket.h"
#include "base/text.h"
#include "proto/egress.h"
#include "proto/network_usage.h"
#include "sandbox/audit/writer.h"
#include "sandbox/keeper/cgroup_limits.h"
#include "sandbox/keeper/client.h"
#include "sandbox/network/config.h"
#include "sandbox/store/installed_programs.h"

#define TIMEOUT_NS (30 * NS_PER_S)
#define BACKOFF_NS NS_PER_S
#define INCOMPLETE_WAIT_NS (10 * NS_PER_S) /* for the rest of the rules */
#define CALLS_BUFFER MiB		   /* as far as the host allows; a call takes under 1 KiB */
#define ROOTS_MAX (4 * MiB)

/* Gives the read end of the proxy's standard error as @stderr_fd. */
static pid_t spawn(const char *mode, int *fds, size_t count, int cgroup, int *stderr_fd,
		   struct err *e)
{
	int program = installed_helper(HELPER_EGRESS, e);
	int ends[2];

	if (program < 0)
		return -1;
	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
		return fail_errno(e, "start wick-egress");
	*stderr_fd = ends[0];

	scoped_fd theirs = fds[STDERR_FILENO] = ends[1];
	const pid_t pid = child_start_in(cgroup, 0);
	if (pid == 0) {
		child_ignore_termination(); /* it ends when its control socket does */
		program = child_detach_for_exec(program, fds, count);
		if (program >= 0 && chdir("/") == 0)
			execveat(program, "", (char *[]){ "wick-egress", (char *)mode, NULL },
				 (char *[]){ NULL }, AT_EMPTY_PATH);
		dprintf(STDERR_FILENO, "start wick-egress: %s", strerror(errno));
		_exit(EXIT_FAILURE);
	}
	return pid < 0 ? fail_errno(e, "start wick-egress") : pid;
}

static int await_end(pid_t pid, int stderr_fd, struct err *e)
{
	const int status = child_wait(pid);
	char text[sizeof(e->text) / 2] = "";

	if (!status)
		return 0;
	(void)!read(stderr_fd, text, sizeof(text) - 1);
	text[strcspn(text, "\n")] = '\0';
	text_sanitize(text, strlen(text));
	if (*text)
		return fail(e, "%s", text);
	if (WIFSIGNALED(status))
		return fail(e, "wick-egress was ended by signal %d", WTERMSIG(status));
	return fail(e, "wick-egress exited with %d", WEXITSTATUS(status));
}

int proxy_make_ca(int dir, struct err *e)
{
	static const char *const roots[] = { EGRESS_USUAL_ROOTS };
	scoped_fd key = openat(dir, RECORD_CA, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	scoped_fd public = openat(dir, KEEPER_CERTIFICATES, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				  0600);
	scoped_fd stderr_fd = -1;
	scoped_buffer text = { 0 };
	int fds[] = { -1, public, [EGRESS_KEY_FD] = key };

	if (key < 0 || public < 0)
		return fail_errno(e, "create a file in the store");

	const pid_t pid = spawn(EGRESS_MAKE_CA, fds, ARRAY_SIZE(fds), -1, &stderr_fd, e);
	if (pid < 0 || await_end(pid, stderr_fd, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(roots) && !text.len; i++) {
		if (file_read_at(AT_FDCWD, roots[i], ROOTS_MAX, &text) < 0)
			text.len = 0;
	}
	if (fsync(key) < 0 || write_all(public, text.bytes, text.len) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

static void on_backoff_end(struct watch *watch, uint32_t events)
{
	watch_set(&container_of(timer_expired(watch), struct proxy, back_off)->calls, EPOLLIN);
}

static void back_off(struct proxy *proxy, uint64_t ns)
{
	if (timer_open(&proxy->back_off, proxy->calls.loop, on_backoff_end) == 0) {
		watch_set(&proxy->calls, 0);
		timer_fire_by(&proxy->back_off, monotonic_ns() + ns);
	}
}

static int open_usage_counters(const struct record *record, struct err *e)
{
	const int fd = openat(record->dir, RECORD_USAGE_COUNTERS, O_RDWR | O_CREAT | O_CLOEXEC,
			      0600);

	return fd < 0 ? fail_errno(e, "open the sandbox's usage counters") : fd;
}

/* Waiting calls are refused, and the next call starts the proxy again. */
static void report_failure(struct proxy *proxy, struct err *e)
{
	struct passed_fds passed = { 0 };
	struct egress_call call;
	struct err ignored;
	scoped_fd fd = open_usage_counters(proxy->record, &ignored);
	struct usage_counters *counters = usage_counters_map(fd, &ignored);

	err_prefix(e, "the sandbox's proxy failed");
	if (counters) {
		usage_counters_add_denial(counters, e->text);
		usage_counters_unmap(counters);
	}
	audit_try_write(proxy->record, "network",
			json_pack("{ss so}", "kind", "proxy", "error", json_printable(e->text)));
	while (unix_receive(proxy->calls.fd, &call, sizeof(call), &passed) > 0)
		passed_fds_close(&passed);
	back_off(proxy, BACKOFF_NS);
}

static void reap(struct proxy *proxy)
{
	scoped_fd stderr_fd = fd_take(&proxy->stderr_fd);
	const pid_t pid = proxy->pid;
	struct err e;

	kill(pid, SIGKILL); /* which changes nothing if it is exiting */
	proxy->pid = 0;
	watch_close(&proxy->control);
	watch_set(&proxy->calls, EPOLLIN);
	if (await_end(pid, stderr_fd, &e) < 0) {
		(void)!cgroup_check_oom(proxy->cgroup, "wick-egress", &e); /* the deeper cause */
		report_failure(proxy, &e);
	}
	cgroup_remove(&proxy->cgroup);
}

static void flush_later(struct proxy *proxy)
{
	timer_fire_by(&proxy->flush, monotonic_ns() + NETWORK_AUDIT_INTERVAL_NS);
}

static void on_flush_timer(struct watch *watch, uint32_t events)
{
	struct proxy *proxy = container_of(timer_expired(watch), struct proxy, flush);

	if (network_audit_flush(&proxy->audit, proxy->record))
		flush_later(proxy);
}

/* Returns whether new rules now hold. The proxy reads a guest's bytes, and so is not trusted. */
static bool receive_report(struct proxy *proxy)
{
	scoped_heap char *text = xrealloc(NULL, EGRESS_REPORT_MAX);
	const ssize_t got = recv(proxy->control.fd, text, EGRESS_REPORT_MAX, MSG_DONTWAIT);
	json_auto_t *report = got > 0 ? json_loadb(text, got, 0, NULL) : NULL;

	/* A proxy that leaves rules unread causes one ECONNRESET, ahead of its reports. */
	if (got < 0 && (errno == EAGAIN || errno == ECONNRESET))
		return false;
	if (!json_is_object(report)) {
		reap(proxy);
		return false;
	}
	if (!json_object_size(report))
		return true;
	network_audit_take(&proxy->audit, proxy->record, report);
	flush_later(proxy);
	return false;
}

static void on_report(struct watch *watch, uint32_t events)
{
	receive_report(container_of(watch, struct proxy, control));
}

/* A proxy that does not answer in time is killed, which ends its connections too. */
static void await_answer_or_end(struct proxy *proxy)
{
	const uint64_t deadline = monotonic_ns() + TIMEOUT_NS;

	for (uint64_t now; proxy->pid && (now = monotonic_ns()) < deadline;) {
		poll(&(struct pollfd){ proxy->control.fd, POLLIN }, 1,
		     (int)((deadline - now) / NS_PER_MS + 1));
		if (receive_report(proxy))
			return;
	}
	if (proxy->pid)
		reap(proxy);
}

static int send_rules(struct proxy *proxy, struct err *e)
{
	json_auto_t *network = json_copy(json_object_get(proxy->record->json, "network"));

	if (proxy->headers)
		json_object_set(network, "headers", proxy->headers);

	scoped_fd file = network_to_file(network, e);
	if (file < 0)
		return -1;
	if (unix_send(proxy->control.fd, "r", 1, &file, 1) < 0)
		return fail_errno(e, "send it the rules");
	return 0;
}

static int start(struct proxy *proxy, struct err *e)
{
	scoped_fd ca = openat(proxy->record->dir, RECORD_CA, O_RDONLY | O_CLOEXEC);
	scoped_fd usage_counters = open_usage_counters(proxy->record, e);
	int ends[2];

	if (usage_counters < 0)
		return -1;
	if (timer_open(&proxy->flush, proxy->calls.loop, on_flush_timer) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(e, "start it");

	scoped_fd theirs = ends[1];
	int fds[EGRESS_FD_COUNT] = { -1,
				     -1,
				     [EGRESS_CONTROL_FD] = theirs,
				     [EGRESS_CALLS_FD] = proxy->calls.fd,
				     [EGRESS_USAGE_COUNTERS_FD] = usage_counters,
				     [EGRESS_ENV_FD] = KEEPER_ENV_FD,
				     [EGRESS_CA_FD] = ca };
	proxy->control = watch_make(proxy->calls.loop, ends[0], on_report);
	if (fd_set_nonblocking(ends[0]) < 0 || watch_set(&proxy->control, EPOLLIN) < 0)
		return fail_errno(e, "start it");
	if (send_rules(proxy, e) < 0)
		return -1;

	const struct cgroup_limits limits = proxy_limits();
	proxy->cgroup = cgroup_create(proxy->cgroup_parent, "proxy", proxy->record->id, &limits);
	return spawn(EGRESS_SERVE, fds, ARRAY_SIZE(fds), cgroup_fd(proxy->cgroup),
		     &proxy->stderr_fd, e);
}

static void on_call(struct watch *watch, uint32_t events)
{
	struct proxy *proxy = container_of(watch, struct proxy, calls);
	struct err e;
	const pid_t pid = start(proxy, &e);

	if (pid > 0) {
		proxy->pid = pid;
		watch_set(watch, 0);
		return;
	}
	watch_close(&proxy->control);
	fd_drop(&proxy->stderr_fd);
	cgroup_remove(&proxy->cgroup);
	report_failure(proxy, &e);
}

int proxy_open(struct proxy *proxy, const struct record *record, struct loop *loop,
	       int cgroup_parent, struct err *e)
{
	int ends[2];

	/* The first call may come after an upgrade. That call reports a missing program. */
	(void)installed_helper(HELPER_EGRESS, e);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(e, "create a socket for the guest's calls");
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ CALLS_BUFFER }, sizeof(int));
	*proxy = (struct proxy){
		.record = record,
		.callers_end = ends[1],
		.control.fd = -1,
		.cgroup_parent = cgroup_parent,
		.stderr_fd = -1,
	};
	proxy->flush = proxy->back_off = TIMER_INIT;
	proxy->calls = watch_make(loop, ends[0], on_call);
	if (watch_set(&proxy->calls, EPOLLIN) < 0)
		return fail_errno(e, "watch the guest's calls");
	if (flag_at(json_object_get(record->json, "network"), NETWORK_IS_INCOMPLETE, false))
		back_off(proxy, INCOMPLETE_WAIT_NS);
	return 0;
}

void proxy_stop(struct proxy *proxy)
{
	if (proxy->pid) {
		shutdown(proxy->control.fd, SHUT_WR);
		await_answer_or_end(proxy);
	}
	if (proxy->pid)
		reap(proxy);
	network_audit_flush(&proxy->audit, proxy->record);
}

void proxy_update(struct proxy *proxy, json_t *headers)
{
	struct err ignored;

	if (headers && (json_array_size(headers) || json_array_size(proxy->headers)) &&
	    !json_equal(headers, proxy->headers)) {
		proxy_stop(proxy);
		json_decref(proxy->headers);
		proxy->headers = json_incref(headers);
	}
	if (proxy->back_off.deadline) {
		timer_close(&proxy->back_off);
		watch_set(&proxy->calls, EPOLLIN);
	}
	if (proxy->pid && send_rules(proxy, &ignored) == 0)
		await_answer_or_end(proxy);
	else
		proxy_stop(proxy);
}

void proxy_add_client(struct proxy *proxy, int client, uint16_t host_port, int vsock)
{
	const struct egress_call call = { .host_port = host_port };

	(void)unix_send(proxy->callers_end, &call, sizeof(call), (int[]){ vsock, client }, 2);
}
