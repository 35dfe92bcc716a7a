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
static double stream(const char *set_up, const char *target, const struct row *row)
{
	scoped_heap char *run = xasprintf("streamer %s %s", target, row->arguments);
	scoped_heap char *first = xasprintf("%s; %s", set_up, run);
	scoped_buffer output = { 0 };

	run_in_guest(VSOCK_SOCKET, (char *[]){ "sh", "-c", first, NULL }, NULL);
	span_begin();
	run_in_guest(VSOCK_SOCKET, (char *[]){ "sh", "-c", run, NULL }, &output);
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

	const double rate = stream(":", "/dev/vdb", row);
	retire(&monitor);
	return rate;
}

/* Forks the other end of both runs. */
static pid_t serve(int listener, const struct row *row)
{
	const bool sends = strstr(row->arguments, "receive");
	const ssize_t total = strtol(strrchr(row->arguments, ' '), NULL, 10) * (ssize_t)MiB;
	const pid_t pid = fork();

	if (pid != 0)
		return pid;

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
	const double rate = stream(set_up, target, row);

	close(listener);
	retire(monitor);
	kill(server, SIGKILL);
	child_wait(server);
	return rate;
}

double measure_tcp(const struct program *program, const struct row *row)
{
	const struct sockaddr_in address = { AF_INET,
					     htons(STREAMER_PORT),
					     { inet_addr(STREAMER_HOST) } };
	const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct monitor monitor;

	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(listener, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, 1) < 0)
		err(1, "listen on the TAP device");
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
