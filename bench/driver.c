#include "bench/driver.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "bench/profile/marks.h"
#include "sandbox/exec/agent_connection.h"
#include "sandbox/store.h"

#define KERNEL_ARGS                                                                        \
	"reboot=k panic=-1 quiet 8250.nr_uarts=0 swiotlb=noforce i8042.noaux i8042.nomux " \
	"i8042.nopnp i8042.dumbkbd"
#define TIMEOUT_MS 120000
#define SETTLE_US 100000
#define BOOT_SETTLE_US 500000 /* the kernel finishes booting in the background */
#define WARM_UPS 2	      /* as for a sandbox's snapshot */

static char *span_to_profile;

void profile_next_span(char *name)
{
	free(span_to_profile);
	span_to_profile = name;
}

uint64_t span_begin(void)
{
	if (span_to_profile) {
		scoped_fd list = open("spans", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

		if (dprintf(list, "%s\n", span_to_profile) < 0)
			err(1, "list a span");
		fd_drop(&list);
		profile_next_span(NULL);
		MARK(MARK_BEGIN);
	}
	return monotonic_ns();
}

uint64_t span_end(void)
{
	const uint64_t now = monotonic_ns();

	MARK(MARK_END);
	return now;
}

double ms_between(uint64_t began, uint64_t ended)
{
	return (double)(ended - began) / NS_PER_MS;
}

double ms_since(uint64_t began)
{
	return ms_between(began, span_end());
}

void settle(void)
{
	usleep(SETTLE_US);
}

void await_ready(int fd)
{
	if (poll(&(struct pollfd){ fd, POLLIN }, 1, TIMEOUT_MS) != 1)
		errx(1, "the monitor or its guest has gone quiet");
}

void spawn(struct monitor *monitor, char *const *arguments)
{
	posix_spawn_file_actions_t actions;
	int output[2];

	*monitor = (struct monitor)MONITOR_INIT;
	if (pipe2(output, O_CLOEXEC) < 0)
		err(1, "create a pipe");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
	errno = posix_spawn(&monitor->pid, arguments[0], &actions, NULL, arguments, environ);
	if (errno)
		err(1, "start %s", arguments[0]);
	posix_spawn_file_actions_destroy(&actions);
	close(output[1]);
	monitor->output_fd = output[0];
}

static void await_creation(int dir_events, const char *name)
{
	char events[4096];
	ssize_t len;

	do {
		await_ready(dir_events);
		len = read(dir_events, events, sizeof(events));
	} while (len > 0 && !memmem(events, len, name, strlen(name)));
}

void launch_as(struct monitor *monitor, char *const *arguments, const char *dir)
{
	/* Kept for good, as closing one waits for a grace period. */
	static int dir_events = -1;
	scoped_heap char *path = xasprintf("%s/" API_SOCKET, dir);
	struct err e;

	if (dir_events < 0)
		dir_events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	inotify_add_watch(dir_events, dir, IN_CREATE);
	spawn(monitor, arguments);
	while ((monitor->api_fd = unix_connect(path, &e)) < 0) {
		if (e.errnum == ECONNREFUSED) { /* it is bound, and about to listen */
			usleep(10);
			continue;
		}
		await_creation(dir_events, API_SOCKET);
	}
}

void launch(struct monitor *monitor, const struct program *program)
{
	launch_as(monitor, (char *[]){ (char *)program->monitor, "--api-sock", API_SOCKET, NULL },
		  ".");
}

void stop_monitor(struct monitor *monitor)
{
	monitor_stop(monitor);
	unlink(API_SOCKET);
	unlink(VSOCK_SOCKET);
	settle();
}

void call(struct monitor *monitor, const char *method, const char *path, json_t *body)
{
	struct err e;

	if (monitor_call(monitor, method, path, body, NULL, &e) < 0)
		errx(1, "%s %s: %s", method, path, e.text);
}

void configure(struct monitor *monitor, struct guest guest)
{
	static const char *const boot_args[] = {
		[INIT_PORT_WRITER] = KERNEL_ARGS " init=/bin/probe -- count",
		/* An Arm guest has a serial port only if it names a console, whichever that is. */
		[INIT_TTY_WRITER] = KERNEL_ARGS
		" console=tty0 8250.nr_uarts=1 init=/bin/probe -- print",
		[INIT_AGENT] = KERNEL_ARGS,
	};

	call(monitor, "PUT", "/machine-config",
	     json_pack("{si si sb}", "vcpu_count", 1, "mem_size_mib", guest.memory_mib,
		       "track_dirty_pages", guest.tracks_dirty_pages));
	call(monitor, "PUT", "/boot-source",
	     json_pack("{ss ss* ss}", "kernel_image_path", GUEST_KERNEL, "initrd_path",
		       guest.init == INIT_AGENT ? "guest/initrd" : NULL, "boot_args",
		       boot_args[guest.init]));
	call(monitor, "PUT", "/drives/root",
	     json_pack("{ss ss sb sb}", "drive_id", "root", "path_on_host", "guest/base.ext4",
		       "is_root_device", true, "is_read_only", true));
	call(monitor, "PUT", "/vsock",
	     json_pack("{si ss}", "guest_cid", 3, "uds_path", VSOCK_SOCKET));
}

void start(struct monitor *monitor)
{
	call(monitor, "PUT", "/actions", json_pack("{ss}", "action_type", "InstanceStart"));
}

void set_state(struct monitor *monitor, const char *state)
{
	call(monitor, "PATCH", "/vm", json_pack("{ss}", "state", state));
}

json_t *load_request(bool prefaults)
{
	return json_pack("{ss s{ss ss} sb ss*}", "snapshot_path", "state", "mem_backend",
			 "backend_type", "File", "backend_path", "memory", "resume_vm", true,
			 "working_set_path", prefaults ? "working-set" : NULL);
}

static void record_working_set(const struct program *program)
{
	json_t *request = load_request(false);
	struct monitor monitor;

	json_object_set_new(request, "record_working_set", json_true());
	launch(&monitor, program);
	call(&monitor, "PUT", "/snapshot/load", request);
	run_echo(VSOCK_SOCKET);
	set_state(&monitor, "Paused");
	call(&monitor, "PUT", "/snapshot/working-set",
	     json_pack("{ss}", "working_set_path", "working-set"));
	stop_monitor(&monitor);
}

void take_snapshot(const struct program *program, struct guest guest)
{
	struct monitor monitor;

	launch(&monitor, program);
	configure(&monitor, guest);
	start(&monitor);
	for (int i = 0; guest.init == INIT_AGENT && i < WARM_UPS; i++)
		run_echo(VSOCK_SOCKET);
	if (guest.init != INIT_AGENT)
		await_init(&monitor);
	usleep(guest.init == INIT_AGENT ? BOOT_SETTLE_US : SETTLE_US);
	unlink("state");
	unlink("memory");
	set_state(&monitor, "Paused");
	call(&monitor, "PUT", "/snapshot/create",
	     json_pack("{ss ss}", "snapshot_path", "state", "mem_file_path", "memory"));
	stop_monitor(&monitor);
	if (program->is_wick && guest.init == INIT_AGENT)
		record_working_set(program);
}

static uint64_t await_byte_from(int fd, uint8_t lowest)
{
	scoped_buffer log = { 0 };

	for (;;) {
		await_ready(fd);

		ssize_t len = read(fd, buffer_reserve(&log, PIPE_BUF), PIPE_BUF);

		if (len <= 0)
			errx(1, "the monitor ended early, saying: %.*s", (int)log.len, log.bytes);
		while (len--) {
			if (log.bytes[log.len++] >= lowest)
				return span_end();
		}
	}
}

uint64_t await_init(struct monitor *monitor)
{
	return await_byte_from(monitor->output_fd, 0x80); /* log lines are ASCII */
}

uint64_t await_any_output(int fd)
{
	return await_byte_from(fd, 0);
}

uint64_t run_in_guest(const char *vsock_path, char *const *arguments, struct buffer *output)
{
	const struct command_spec command = { .argv = arguments,
					      .env = (char *[]){ "PATH=/bin", NULL } };
	const struct agent_start start = { .id = store_random() | 1 };
	struct agent_connection agent;
	uint64_t first_output = 0;
	struct err e;

	if (agent_connection_init(&agent, &command, start, &e) < 0)
		errx(1, "%s", e.text);
	agent.input.ended = true;
	for (bool is_first_try = true; !agent.has_exited; is_first_try = false) {
		if (agent.state == CONNECTION_DOWN && !is_first_try)
			usleep(5000); /* the guest is still booting */
		if (agent.state == CONNECTION_DOWN)
			agent_connection_connect(&agent, vsock_path);
		agent_connection_send(&agent);
		await_ready(agent.fd);
		if (agent_connection_receive(&agent, &e) < 0)
			errx(1, "%s", e.text);
		if (!first_output && ring_used(&agent.outputs[0].ring))
			first_output = span_end();
	}
	if (!first_output || agent.exited.exit_code || agent.exited.signal)
		errx(1, "%s failed: %.*s", arguments[0], (int)ring_used(&agent.outputs[1].ring),
		     (char *)agent.outputs[1].ring.bytes);
	if (output)
		buffer_append(output, agent.outputs[0].ring.bytes,
			      ring_used(&agent.outputs[0].ring));
	agent_connection_free(&agent);
	return first_output;
}

uint64_t run_echo(const char *vsock_path)
{
	return run_in_guest(vsock_path, (char *[]){ "echo", "hello", NULL }, NULL);
}
