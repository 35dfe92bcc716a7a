/* Runs inside test and benchmark guests, and does what BusyBox cannot. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>

#include <linux/vm_sockets.h>

#include "base/fd.h"
#include "tests/guest/probe.h"

#define BLOCK_WORDS 512
#define DISK_BLOCKS 1021

volatile sig_atomic_t must_stop;

static void on_stop(int signal)
{
	must_stop = true;
}

static struct sockaddr_vm vsock_address(unsigned cid, const char *port)
{
	return (struct sockaddr_vm){ .svm_family = AF_VSOCK,
				     .svm_cid = cid,
				     .svm_port = strtoul(port, NULL, 10) };
}

static void copy(int from, int to)
{
	static char bytes[64 * KiB];

	for (ssize_t len; (len = read(from, bytes, sizeof(bytes))) > 0;) {
		if (write_all(to, bytes, len) < 0)
			return;
	}
}

/* listen PORT COMMAND...: runs the command on each connection. Returns once it listens. */
static void vsock_listen(char **arguments)
{
	struct sockaddr_vm address = vsock_address(VMADDR_CID_ANY, arguments[0]);
	int listener = socket(AF_VSOCK, SOCK_STREAM, 0);

	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, SOMAXCONN) < 0 || signal(SIGCHLD, SIG_IGN) == SIG_ERR ||
	    daemon(0, 0) < 0)
		err(1, "listen");
	for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
		if (fork() != 0)
			continue;
		if (!arguments[1]) {
			copy(fd, fd);
		} else {
			dup2(fd, STDIN_FILENO);
			dup2(fd, STDOUT_FILENO);
			execvp(arguments[1], arguments + 1);
		}
		_exit(0);
	}
}

/* call PORT: sends standard input to the host, half-closes, and prints the answer. */
static void vsock_call(char **arguments)
{
	struct sockaddr_vm address = vsock_address(VMADDR_CID_HOST, arguments[0]);
	int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "connect");
	copy(STDIN_FILENO, fd);
	shutdown(fd, SHUT_WR);
	copy(fd, STDOUT_FILENO);
}

static void fill_block(uint64_t *block, uint64_t write_number)
{
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		block[i] = write_number * BLOCK_WORDS + i;
}

static off_t block_offset(uint64_t write_number)
{
	return (off_t)(write_number % DISK_BLOCKS * BLOCK_WORDS * sizeof(uint64_t));
}

/* disk DEVICE: write N goes to block N % 1021, and an older one is read back, past the cache. */
static void stress_disk(char **arguments)
{
	static _Alignas(4096) uint64_t block[BLOCK_WORDS], expected[BLOCK_WORDS];
	int fd = open(arguments[0], O_RDWR | O_DIRECT);
	uint64_t writes = 0;

	for (; !must_stop; writes++) {
		uint64_t older = writes - writes * 7919 % min_u64(writes + 1, DISK_BLOCKS);

		fill_block(block, writes);
		fill_block(expected, older);
		if (fd < 0 || pwrite_all(fd, block, sizeof(block), block_offset(writes)) < 0 ||
		    pread_all(fd, block, sizeof(block), block_offset(older)) < 0)
			err(1, "%s", arguments[0]);
		if (memcmp(block, expected, sizeof(block)) != 0)
			errx(1, "write %" PRIu64 " was lost", older);
		if (writes % 16 == 0)
			printf("%" PRIu64 "\n", writes + 1);
	}
	printf("%" PRIu64 "\n", writes);
}

/* count: writes 128 to 255, over and over, straight to the serial port. */
static void count_on_port(char **arguments)
{
	for (uint8_t count = 0; !must_stop; count++)
		write_serial_port(count | 0x80);
}

/* print: keeps the kernel's serial driver sending, which it does with interrupts off. */
static void print_on_tty(char **arguments)
{
	int tty = open("/dev/ttyS0", O_WRONLY | O_NOCTTY);
	uint8_t bytes[4 * KiB];

	memset(bytes, 0x80, sizeof(bytes));
	while (!must_stop) {
		if (write_all(tty, bytes, sizeof(bytes)) < 0)
			err(1, "/dev/ttyS0");
	}
}

/* registers: holds known values in the vector registers until it is stopped. */
static void hold_registers(char **arguments)
{
	static uint8_t before[VECTORS_SIZE_MAX], after[sizeof(before)];

	for (size_t i = 0; i < sizeof(before); i++)
		before[i] = i % 251 + 1;
	puts("holding");

	const size_t len = hold_vectors(before, after);
	if (memcmp(before, after, len) != 0)
		errx(1, "the vector registers changed");
}

/* clocks: hops between the CPUs and sleeps on each. No clock may ever go back. */
static void watch_clocks(char **arguments)
{
	const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	uint64_t last_ns = 0, last_ticks = 0;

	for (long hops = 0; !must_stop; hops++) {
		cpu_set_t one;

		CPU_ZERO(&one);
		CPU_SET(hops % cpus, &one);
		if (sched_setaffinity(0, sizeof(one), &one) < 0)
			err(1, "move to CPU %ld", hops % cpus);

		uint64_t ns = monotonic_ns(), ticks = read_ticks();
		if (ns < last_ns || ticks < last_ticks)
			errx(1, "time went back on CPU %ld", hops % cpus);
		usleep(10000);
		last_ns = monotonic_ns();
		last_ticks = read_ticks();
		if (hops % cpus == cpus - 1)
			printf("%ld\n", hops / cpus + 1);
	}
}

/* zero DEVICE: has the device itself zero all of it. */
static void zero_disk(char **arguments)
{
	int fd = open(arguments[0], O_RDWR);

	/* Linux fails this mode rather than write the zeros. */
	if (fd < 0 || fd_punch_hole(fd, 0, lseek(fd, 0, SEEK_END)) < 0)
		err(1, "%s", arguments[0]);
}

volatile void *map_physical(uint64_t address)
{
	const uint64_t offset = address % getpagesize();
	scoped_fd fd = open("/dev/mem", O_RDWR | O_SYNC);
	uint8_t *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			     (off_t)(address - offset));

	if (page == MAP_FAILED)
		err(1, "/dev/mem");
	return page + offset;
}

/* read ADDRESS: prints 16 bytes that the kernel does not take for RAM. */
static void read_memory(char **arguments)
{
	const volatile uint64_t *words = map_physical(strtoull(arguments[0], NULL, 0));

	printf("%016" PRIx64 "%016" PRIx64 "\n", words[0], words[1]);
}

static bool run_one_of(const struct command *command, int argc, char **argv)
{
	for (; command->name; command++) {
		if (argc >= 2 + command->argc && strcmp(argv[1], command->name) == 0) {
			command->run(argv + 2);
			return true;
		}
	}
	return false;
}

int main(int argc, char **argv)
{
	static const struct command commands[] = {
		{ "zero", 1, zero_disk },      { "listen", 1, vsock_listen },
		{ "call", 1, vsock_call },     { "disk", 1, stress_disk },
		{ "count", 0, count_on_port }, { "registers", 0, hold_registers },
		{ "clocks", 0, watch_clocks }, { "read", 1, read_memory },
		{ "print", 0, print_on_tty },  { 0 },
	};

	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_stop, .sa_flags = SA_RESTART },
		  NULL);
	if (!run_one_of(commands, argc, argv) && !run_one_of(arch_commands, argc, argv))
		errx(2, "unknown command, or too few arguments");
	return 0;
}
