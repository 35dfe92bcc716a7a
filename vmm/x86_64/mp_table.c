/* The table of Intel's MultiProcessor Specification 1.4. */
#include "base/buffer.h"
#include "vmm/x86_64/firmware.h"
#include "vmm/x86_64/layout.h"

#define REVISION 4
#define APIC_VERSION 0x14
#define ALL_CPUS 0xff

enum { ENTRY_CPU, ENTRY_BUS, ENTRY_IOAPIC, ENTRY_INTERRUPT, ENTRY_LOCAL_INTERRUPT };
enum { INTERRUPT_VECTORED = 0, INTERRUPT_NMI = 1, INTERRUPT_EXTERNAL = 3 };
enum { ENABLED = 1, BOOT_CPU = 2 };

struct floating_pointer {
	char signature[4];
	uint32_t table;
	uint8_t paragraphs, revision, checksum, features[5];
};

struct table_header {
	char signature[4];
	uint16_t len;
	uint8_t revision, checksum;
	char oem[8], product[12];
	uint32_t oem_table;
	uint16_t oem_table_len, entry_count;
	uint32_t lapic, extended;
};

struct table {
	struct buffer bytes;
	uint16_t entry_count;
};

static void add(struct table *table, const uint8_t entry[8])
{
	static const uint8_t rest_of_cpu[12];

	buffer_append(&table->bytes, entry, 8);
	if (entry[0] == ENTRY_CPU)
		buffer_append(&table->bytes, rest_of_cpu, sizeof(rest_of_cpu));
	table->entry_count++;
}

#define ADD(table, ...) add(table, (const uint8_t[8]){ __VA_ARGS__ })

static void add_entries(struct table *table, unsigned cpus)
{
	const uint8_t ioapic_id = cpus;

	for (unsigned id = 0; id < cpus; id++)
		ADD(table, ENTRY_CPU, id, APIC_VERSION, ENABLED | (id == 0 ? BOOT_CPU : 0));
	ADD(table, ENTRY_BUS, 0, 'I', 'S', 'A', ' ', ' ', ' ');
	ADD(table, ENTRY_IOAPIC, ioapic_id, APIC_VERSION, ENABLED, 0, 0,
	    (uint8_t)(IOAPIC_ADDRESS >> 16), IOAPIC_ADDRESS >> 24);
	for (unsigned pin = 0; pin < IOAPIC_PINS; pin++)
		ADD(table, ENTRY_INTERRUPT, INTERRUPT_VECTORED, 0, 0, 0, pin, ioapic_id, pin);
	ADD(table, ENTRY_LOCAL_INTERRUPT, INTERRUPT_EXTERNAL, 0, 0, 0, 0, 0, 0);
	ADD(table, ENTRY_LOCAL_INTERRUPT, INTERRUPT_NMI, 0, 0, 0, 0, ALL_CPUS, 1);
}

void mp_table_install(const struct guest_memory *memory, unsigned cpus)
{
	struct floating_pointer pointer = {
		.signature = "_MP_",
		.table = MP_TABLE + sizeof(pointer),
		.paragraphs = 1,
		.revision = REVISION,
	};
	struct table entries = { 0 };

	add_entries(&entries, cpus);

	struct table_header header = {
		.signature = "PCMP",
		.len = sizeof(header) + entries.bytes.len,
		.revision = REVISION,
		.oem = "WICK    ",
		.product = "MICROVM     ",
		.entry_count = entries.entry_count,
		.lapic = LAPIC_ADDRESS,
	};
	pointer.checksum = firmware_checksum(&pointer, sizeof(pointer));
	header.checksum = firmware_checksum(&header, sizeof(header)) +
			  firmware_checksum(entries.bytes.bytes, entries.bytes.len);
	firmware_write(memory, MP_TABLE, &pointer, sizeof(pointer));
	firmware_write(memory, pointer.table, &header, sizeof(header));
	firmware_write(memory, pointer.table + sizeof(header), entries.bytes.bytes,
		       entries.bytes.len);
	buffer_free(&entries.bytes);
}
