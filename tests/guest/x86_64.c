#include <cpuid.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <x86intrin.h>

#include "base/fd.h"
#include "tests/guest/probe.h"

#define SERIAL_PORT 0x3f8

uint64_t read_ticks(void)
{
	return __rdtsc();
}

/*
 * Not by ioperm(): QEMU's emulated CPU ignores the port bitmap of a task register that KVM has
 * restored, and so marked busy.
 */
void write_serial_port(uint8_t byte)
{
	static int ports;

	ports = ports ?: open("/dev/port", O_WRONLY);
	if (pwrite(ports, &byte, 1, SERIAL_PORT) < 0)
		err(1, "/dev/port");
}

#define EACH_YMM(op)                                                                            \
	op(0) op(1) op(2) op(3) op(4) op(5) op(6) op(7) op(8) op(9) op(10) op(11) op(12) op(13) \
		op(14) op(15)
#define LOAD_YMM(n) "vmovdqu " #n "*32(%[before]), %%ymm" #n "\n"
#define STORE_YMM(n) "vmovdqu %%ymm" #n ", " #n "*32(%[after])\n"
#define CLOBBER_YMM(n) "xmm" #n,
#define LOAD_XMM(n) "movdqu " #n "*16(%[before]), %%xmm" #n "\n"
#define STORE_XMM(n) "movdqu %%xmm" #n ", " #n "*16(%[after])\n"

static size_t hold_sse_vectors(const uint8_t *before, uint8_t *after)
{
	/* clang-format off */
	__asm__ volatile(EACH_YMM(LOAD_XMM) "1: cmpl $0, %[stop]; je 1b\n" EACH_YMM(STORE_XMM)
			 : : [before] "r"(before), [after] "r"(after), [stop] "m"(must_stop)
			 : EACH_YMM(CLOBBER_YMM) "memory", "cc");
	/* clang-format on */
	return 16 * sizeof(__m128);
}

size_t hold_vectors(const uint8_t *before, uint8_t *after)
{
	if (!__builtin_cpu_supports("avx"))
		return hold_sse_vectors(before, after);
	/* clang-format off */
	__asm__ volatile(EACH_YMM(LOAD_YMM) "1: cmpl $0, %[stop]; je 1b\n" EACH_YMM(STORE_YMM)
			 : : [before] "r"(before), [after] "r"(after), [stop] "m"(must_stop)
			 : EACH_YMM(CLOBBER_YMM) "memory", "cc");
	/* clang-format on */
	return 16 * sizeof(__m256);
}

/* cpuid LEAF: prints the four registers. */
static void read_cpuid(char **arguments)
{
	unsigned eax, ebx, ecx, edx;

	__cpuid_count(strtoul(arguments[0], NULL, 0), 0, eax, ebx, ecx, edx);
	printf("%x %x %x %x\n", eax, ebx, ecx, edx);
}

/* msr DEVICE INDEX */
static void read_msr(char **arguments)
{
	int fd = open(arguments[0], O_RDONLY);
	uint64_t value;

	if (fd < 0 || pread_all(fd, &value, sizeof(value), strtol(arguments[1], NULL, 0)) < 0)
		err(1, "%s", arguments[0]);
	printf("%" PRIx64 "\n", value);
}

const struct command arch_commands[] = { { "cpuid", 1, read_cpuid },
					 { "msr", 2, read_msr },
					 { 0 } };
