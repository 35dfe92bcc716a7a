#include "bench/driver.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <sys/inotify.h>

#include "base/fd.h"
#include "sandbox/agent_link.h"

#define API_SOCKET "api.sock"
#define VSOCK_SOCKET "vsock.sock"
#define KERNEL_ARGS                                                                        \
	"reboot=k panic=-1 quiet 8250.nr_uarts=0 swiotlb=noforce i8042.noaux i8042.nomux " \
	"i8042.nopnp i8042.dumbkbd"
#define PATIENCE_MS 120000
#define SETTLE_US 100000

static void await(int fd)
{
	if (poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE_MS) != 1)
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

void launch(struct monitor *monitor, const char *program)
{
	/* Kept for good, as closing one waits for a grace period. */
	static int folder_events = -1;
	char events[4096];
	struct err e;

	if (folder_events < 0) {
		folder_events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
		inotify_add_watch(folder_events, ".", IN_CREATE);
	}
	while (read(folder_events, events, sizeof(events)) > 0)
		continue;
	spawn(monitor, (char *[]){ (char *)program, "--api-sock", API_SOCKET, NULL });
	await(folder_events);
	while ((monitor->api_fd = unix_connect(API_SOCKET, &e)) < 0)
		usleep(10); /* it is bound, and about to listen */
}

void retire(struct monitor *monitor)
{
	monitor_stop(monitor);
	unlink(API_SOCKET);
	unlink(VSOCK_SOCKET);
	usleep(SETTLE_US);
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
		[INIT_TTY_WRITER] = KERNEL_ARGS " 8250.nr_uarts=1 init=/bin/probe -- print",
		[INIT_AGENT] = KERNEL_ARGS,
	};

	call(monitor, "PUT", "/machine-config",
	     json_pack("{si si}", "vcpu_count", 1, "mem_size_mib", guest.memory_mib));
	call(monitor, "PUT", "/boot-source",
	     json_pack("{ss ss* ss}", "kernel_image_path", "guest/vmlinux", "initrd_path",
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

void save(struct monitor *monitor)
{
	unlink("state");
	unlink("memory");
	call(monitor, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"));
	call(monitor, "PUT", "/snapshot/create",
	     json_pack("{ss ss}", "snapshot_path", "state", "mem_file_path", "memory"));
}

void load(struct monitor *monitor, bool is_prepared)
{
	call(monitor, "PUT", "/snapshot/load",
	     json_pack("{ss* s{ss ss} sb}", "snapshot_path", is_prepared ? NULL : "state",
		       "mem_backend", "backend_type", "File", "backend_path", "memory", "resume_vm",
		       true));
}

static uint64_t await_byte_from(struct monitor *monitor, uint8_t lowest)
{
	scoped_buffer log = { 0 };

	for (;;) {
		await(monitor->output_fd);

		uint64_t now = monotonic_ns();
		ssize_t len = read(monitor->output_fd, buffer_reserve(&log, PIPE_BUF), PIPE_BUF);

		if (len <= 0)
			errx(1, "the monitor ended early, saying: %.*s", (int)log.len, log.bytes);
		while (len--) {
			if (log.bytes[log.len++] >= lowest)
				return now;
		}
	}
}

uint64_t await_init(struct monitor *monitor)
{
	return await_byte_from(monitor, 0x80); /* log lines are ASCII */
}

uint64_t await_any_output(struct monitor *monitor)
{
	return await_byte_from(monitor, 0);
}

uint64_t run_echo(void)
{
	const struct command_spec echo = { (char *[]){ "echo", "hello", NULL },
					   (char *[]){ "PATH=/bin", NULL } };
	struct agent_link link;
	uint64_t first_output = 0;
	struct err e;

	if (agent_link_init(&link, &echo, (struct agent_window){ 0 }, &e) < 0)
		errx(1, "%s", e.text);
	link.input.ended = true;
	for (bool is_first_try = true; !link.has_exited; is_first_try = false) {
		if (link.state == LINK_DOWN && !is_first_try)
			usleep(5000); /* the guest is still booting */
		if (link.state == LINK_DOWN)
			agent_link_connect(&link, VSOCK_SOCKET);
		agent_link_send(&link);
		await(link.fd);
		if (agent_link_receive(&link, &e) < 0)
			errx(1, "%s", e.text);
		if (!first_output && ring_used(&link.outputs[0].ring))
			first_output = monotonic_ns();
	}
	agent_link_free(&link);
	if (!first_output)
		errx(1, "echo printed nothing");
	return first_output;
}
