#include "tests/hostile/guest.h"

#define COMMAND_LINE ((const char *)0x20000)
#define SERIAL_PORT 0x3f8

static void write_port(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static uint8_t read_port(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
	return value;
}

void put_character(char character)
{
	write_port(SERIAL_PORT, character);
}

void flood_platform(void)
{
	static const uint16_t ports[] = { 0x40, 0x41, 0x42, 0x43, 0x60, 0x61, 0x64, 0x80, 0x3f9 };

	for (int i = 0; i < 1000; i++) {
		write_port(ports[draw(ARRAY_SIZE(ports))], draw(0xfe));
		read_port(ports[draw(ARRAY_SIZE(ports))]);
		print(".");
	}
	write_port(0x43, 0x34); /* the PIT, as fast as it goes */
	write_port(0x40, 1);
	write_port(0x40, 0);
}

/* The monitor's own tables end at 1 GiB, below the devices. */
static void map_four_gibibytes(void)
{
	enum { PRESENT_WRITABLE = 0x3, HUGE = 0x80 };
	static _Alignas(4096) uint64_t top[512], middle[512], pages[4 * 512];

	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		pages[i] = i * 2 * MiB | HUGE | PRESENT_WRITABLE;
	for (size_t i = 0; i < 4; i++)
		middle[i] = (uintptr_t)&pages[i * 512] | PRESENT_WRITABLE;
	top[0] = (uintptr_t)middle | PRESENT_WRITABLE;
	__asm__ volatile("mov %0, %%cr3" : : "r"(top) : "memory");
}

static __attribute__((used)) void start(void)
{
	map_four_gibibytes();
	run(COMMAND_LINE);
}

/* The stack is ours too, so that the balloon may be given any page of the first megabyte. */
__asm__(".globl _start; .lcomm stack, 65536\n"
	"_start: lea stack + 65536, %rsp; call start");
