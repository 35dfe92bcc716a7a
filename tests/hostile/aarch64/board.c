#include "tests/hostile/guest.h"

#define RTC ((volatile uint32_t *)0x40001000)
#define SERIAL_PORT ((volatile uint32_t *)0x40002000)
#define NOTHING ((volatile uint32_t *)0x50000000)

#define WRITE_SYSTEM(name, value) \
	__asm__ volatile("msr " name ", %0; isb" : : "r"((uint64_t)(value)) : "memory")

/* The compiler calls this, even in a freestanding program. */
void *memset(void *bytes, int value, size_t len);
void *memset(void *bytes, int value, size_t len)
{
	while (len--)
		((volatile uint8_t *)bytes)[len] = value;
	return bytes;
}

void put_character(char character)
{
	write_device(SERIAL_PORT, character);
}

void flood_platform(void)
{
	for (int i = 0; i < 1000; i++) {
		volatile uint32_t *device = draw(2) ? RTC : NOTHING;

		write_device(device + draw(draw(2) ? 8 : 1024), draw(UINT32_MAX));
		read_device(device + draw(1024));
		print(".");
	}
}

/* Without the MMU, this guest would go round the caches through which the monitor sees its RAM. */
static __attribute__((used)) void start(const char *device_tree)
{
	enum { BLOCK = 0x401, NORMAL = 1 << 2 | 3 << 8 };
	enum {
		DEVICE_THEN_NORMAL = 0xff00,
		FOUR_GIB_CACHED = 0x803520,
		MMU_AND_CACHES = 0x30d01805
	};
	static const _Alignas(4096)
		uint64_t table[] = { 0, GiB | BLOCK, RAM_START | BLOCK | NORMAL, 0 };

	WRITE_SYSTEM("mair_el1", DEVICE_THEN_NORMAL);
	WRITE_SYSTEM("tcr_el1", FOUR_GIB_CACHED);
	WRITE_SYSTEM("ttbr0_el1", (uintptr_t)table);
	WRITE_SYSTEM("sctlr_el1", MMU_AND_CACHES);
	run(device_tree);
}

/* An Image's header, which asks for 8 MiB. */
__asm__(".pushsection .head, \"ax\"; .globl _start; .lcomm stack, 65536\n"
	"_start: b 1f; .long 0; .quad 0, 8 << 20, 0, 0, 0, 0; .ascii \"ARM\\x64\"; .long 0\n"
	"1: ldr x1, =stack + 65536; bic sp, x1, 15; b start; .ltorg; .popsection");
