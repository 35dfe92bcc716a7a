/* How fast a guest moves data. Its own program keeps the time. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/child.h"
#include "base/fd.h"
#include "bench/guest/streamer.h"
#include "bench/rows.h"

#define DISK_MIB 16
#define PIECE (256 * KiB)

static void boot(struct monitor *monitor, const struct program *program, const struct row *row,
		 const char *path, json_t *device)
{
	launch(monitor, program);
	configure(monitor, row->guest);
	if (device)
		call(monitor, "PUT", path, device);
	start(monitor);
}

/* The second run counts, so that no page is touched for the first time. */
static double stream(const char *vsock_path, const char *set_up, const char *target,
		     const struct row *row)
{
	scoped_heap char *run = xasprintf("streamer %s %s", target, row->arguments);
	scoped_heap char *first = xasprintf("%s; %s", set_up, run);
	scoped_buffer output = { 0 };

	run_in_guest(vsock_path, (char *[]){ "sh", "-c", first, NULL }, NULL);
	span_begin();
	run_in_guest(vsock_path, (char *[]){ "sh", "-c", run, NULL }, &output);
	buffer_append_u8(&output, '\0');
	return strtod((char *)output.bytes, NULL);
}

double measure_disk(const struct program *program, const struct row *row)
{
	scoped_heap void *data = memset(xzalloc(MiB), 1, MiB);
	scoped_fd disk = open("disk", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct monitor monitor;

	for (int mib = 0; mib < DISK_MIB; mib++) {
		if (disk < 0 || write_all(disk, data, MiB) < 0)
			err(1, "create a disk");
	}
	boot(&monitor, program, row, "/drives/data",
	     json_pack("{ss ss sb sb}", "drive_id", "data", "path_on_host", "disk",
		       "is_root_device", false, "is_read_only", false));

	const double rate = stream(VSOCK_SOCKET, ":", "/dev/vdb", row);
	stop_monitor(&monitor);
	return rate;
}

static _Noreturn void answer_calls(int listener)
{
	for (char byte;;) {
		await_ready(listener);

		scoped_fd guest = accept(listener, NULL, NULL);
		if (guest < 0 || read(guest, &byte, 1) != 1 || write(guest, &byte, 1) != 1)
			_exit(1);
	}
}

/* Forks the other end of both runs. */
static pid_t serve(int listener, const struct row *row)
{
	const bool sends = strstr(row->arguments, "receive");
	const ssize_t total = strtol(strrchr(row->arguments, ' '), NULL, 10) * (ssize_t)MiB;
	const pid_t pid = fork();

	if (pid != 0)
		return pid;
	if (strstr(row->arguments, "call"))
		answer_calls(listener);

	void *piece = xzalloc(PIECE);
	for (int run = 0; run < 2; run++) {
		await_ready(listener);

		scoped_fd guest = accept(listener, NULL, NULL);
		for (ssize_t done = 0, moved = 1; guest >= 0 && moved > 0 && done < total;
		     done += moved)
			moved = sends ? send(guest, piece, min_u64(PIECE, total - done),
					     MSG_NOSIGNAL) :
					read(guest, piece, PIECE);
		if (sends && guest >= 0) /* until the guest has it all */
			(void)!read(guest, piece, 1);
	}
	_exit(0);
}

static double stream_with(struct monitor *monitor, int listener, const char *set_up,
			  const char *target, const struct row *row)
{
	const pid_t server = serve(listener, row);
	const double rate = stream(VSOCK_SOCKET, set_up, target, row);

	close(listener);
	stop_monitor(monitor);
	kill(server, SIGKILL);
	child_wait(server);
	return rate;
}

static int listen_for_tcp(void)
{
	const struct sockaddr_in address = { AF_INET,
					     htons(STREAMER_PORT),
					     { inet_addr(STREAMER_HOST) } };
	const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(listener, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, 1) < 0)
		err(1, "listen on the TAP device");
	return listener;
}

double measure_tcp(const struct program *program, const struct row *row)
{
	const int listener = listen_for_tcp();
	struct monitor monitor;

	boot(&monitor, program, row, "/network-interfaces/eth0",
	     json_pack("{ss ss ss}", "iface_id", "eth0", "host_dev_name", "tap0", "guest_mac",
		       "06:00:00:00:00:02"));
	return stream_with(&monitor, listener, "ifconfig eth0 " STREAMER_GUEST, "tcp", row);
}

double measure_vsock(const struct program *program, const struct row *row)
{
	scoped_heap char *path = xasprintf(VSOCK_SOCKET "_%d", STREAMER_PORT);
	struct monitor monitor;
	struct err e;

	unlink(path);

	const int listener = unix_listen(path, &e);
	if (listener < 0)
		errx(1, "%s", e.text);
	boot(&monitor, program, row, NULL, NULL);
	return stream_with(&monitor, listener, ":", "vsock", row);
}

static void run_wick(char *const *arguments)
{
	struct monitor wick;

	spawn(&wick, arguments);
	if (child_wait(wick.pid) != 0)
		errx(1, "wick %s failed", arguments[1]);
	wick.pid = 0;
	stop_monitor(&wick);
}

double measure_egress(const struct program *program, const struct row *row)
{
	scoped_heap char *vsock_path = xasprintf("%s/sandboxes/bench/vsock", getenv("WICK_HOME"));
	scoped_fd listener = listen_for_tcp();

	run_wick((char *[]){ "wick", "create", "--name=bench", "--memory=128", "--allow",
			     STREAMER_HOST, NULL });

	const pid_t server = serve(listener, row);
	const double figure = stream(vsock_path, ":", "tcp", row);
	kill(server, SIGKILL);
	child_wait(server);
	run_wick((char *[]){ "wick", "rm", "bench", NULL });
	return figure;
}
