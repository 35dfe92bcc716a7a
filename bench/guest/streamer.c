/*
 * Moves data in a guest, and prints the rate in MB/s. A call is a new connection with a byte each
 * way, and for those it prints the mean in ms.
 *
 *	streamer {DEVICE|tcp|vsock} {seek|read|write|send|receive} BLOCK_BYTES MIB
 *	streamer {tcp|vsock} call COUNT
 */
#include "bench/guest/streamer.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/fd.h"

#define SCATTER 7919 /* a prime, so that no block comes twice */

static int open_target(const char *target)
{
	const struct sockaddr_in tcp = { AF_INET,
					 htons(STREAMER_PORT),
					 { inet_addr(STREAMER_HOST) } };
	const struct sockaddr_vm vsock = { AF_VSOCK, .svm_port = STREAMER_PORT,
					   .svm_cid = VMADDR_CID_HOST };
	const struct sockaddr *address = *target == 't' ? (const void *)&tcp : (const void *)&vsock;

	if (*target == '/')
		return open(target, O_RDWR | O_DIRECT);

	const int fd = socket(address->sa_family, SOCK_STREAM, 0);
	return fd < 0 || connect(fd, address, sizeof(*address)) < 0 ? -1 : fd;
}

static double time_calls(const char *target, unsigned long count)
{
	const uint64_t began = monotonic_ns();

	for (unsigned long i = 0; i < count; i++) {
		scoped_fd fd = open_target(target);

		if (write(fd, "", 1) != 1 || read(fd, &(char){ 0 }, 1) != 1)
			err(1, "call %s", target);
	}
	return (double)(monotonic_ns() - began) / (double)(count * NS_PER_MS);
}

int main(int argc, char **argv)
{
	if (argc == 4)
		return printf("%f\n", time_calls(argv[1], strtoul(argv[3], NULL, 10))) < 0;
	if (argc != 5)
		errx(2, "give a target, a verb, a block's size and the MiB to move");

	const char *verb = argv[2];
	const bool seeks = strcmp(verb, "seek") == 0, sends = strcmp(verb, "send") == 0;
	const bool writes = sends || strcmp(verb, "write") == 0;
	const size_t block = strtoul(argv[3], NULL, 10), total = strtoul(argv[4], NULL, 10) * MiB;
	void *bytes = memset(aligned_alloc(4 * KiB, block), 1, block);
	const int fd = open_target(argv[1]);
	if (fd < 0)
		err(1, "open %s", argv[1]);

	const uint64_t size = seeks ? lseek(fd, 0, SEEK_END) : 0, began = monotonic_ns();

	for (size_t done = 0; done < total;) {
		const ssize_t moved = seeks  ? pread(fd, bytes, block,
						     (off_t)(done * SCATTER % size)) :
				      writes ? write(fd, bytes, block) :
					       read(fd, bytes, block);

		if (moved <= 0)
			err(1, "%s %s", verb, argv[1]);
		done += moved;
	}
	/* The host closes once it has read everything. */
	if (sends && read(fd, bytes, 1) > 0)
		err(1, "end the stream");
	printf("%f\n", (double)total * 1000 / (double)(monotonic_ns() - began));
	return 0;
}
