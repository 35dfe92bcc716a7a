#include <err.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include "tests/guest/probe.h"

#define SERIAL_ADDRESS 0x40002000
#define VECTORS 32

uint64_t read_ticks(void)
{
	uint64_t ticks;

	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

void write_serial_port(uint8_t byte)
{
	static volatile uint8_t *port;

	port = port ?: map_physical(SERIAL_ADDRESS);
	*port = byte;
}

/* clang-format off */
#define EACH(instruction) \
	".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
	instruction "\n.endr\n"
#define HOLD(load, store) \
	__asm__ volatile(".arch_extension sve\n" EACH(load) "1: ldr w9, %[stop]; cbz w9, 1b\n" EACH(store) \
			 : : [before] "r"(before), [after] "r"(after), [stop] "Q"(must_stop) \
			 : "x9", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "memory")
/* clang-format on */

/* Only the registers that a callee must keep are named as clobbered, so this is never inlined. */
__attribute__((noinline)) size_t hold_vectors(const uint8_t *before, uint8_t *after)
{
	if (!(getauxval(AT_HWCAP) & HWCAP_SVE)) {
		HOLD("ldr q\\n, [%[before], #16 * \\n]", "str q\\n, [%[after], #16 * \\n]");
		return VECTORS * sizeof(__int128);
	}
	HOLD("ldr z\\n, [%[before], #\\n, mul vl]", "str z\\n, [%[after], #\\n, mul vl]");
	return VECTORS * (size_t)(prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK);
}

static uint64_t sign(uint64_t number)
{
	uint64_t code;

	__asm__ volatile(".arch_extension pauth\npacga %0, %1, %1" : "=r"(code) : "r"(number));
	return code;
}

/* sign: signs a number with this process's key until it is stopped. The code must not change. */
static void keep_signing(char **arguments)
{
	const uint64_t first = sign(1);

	puts("signing");
	while (!must_stop) {
		if (sign(1) != first)
			errx(1, "the key changed");
	}
}

const struct command arch_commands[] = { { "sign", 0, keep_signing }, { 0 } };
