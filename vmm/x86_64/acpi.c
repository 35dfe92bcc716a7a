/* The ACPI tables of a hardware-reduced platform (ACPI 6.5, chapter 5). */
#include <string.h>

#include "devices/platform/serial.h"
#include "devices/platform/vmclock.h"
#include "devices/virtio/mmio.h"
#include "vmm/x86_64/aml.h"
#include "vmm/x86_64/firmware.h"
#include "vmm/x86_64/layout.h"

#define packed __attribute__((packed))

#define OEM "WICK  "
#define EISA_ID_16550 0x0105d041    /* PNP0501 */
#define EISA_ID_KEYBOARD 0x0303d041 /* PNP0303 */
#define NOTIFY_CHANGED 0x80

#define FADT_NO_POWER_BUTTON BIT(4)
#define FADT_NO_SLEEP_BUTTON BIT(5)
#define FADT_HAS_RESET BIT(10)
#define FADT_HARDWARE_REDUCED BIT(20)
#define PC_NO_VGA BIT(2)
#define PC_NO_CMOS_CLOCK BIT(5)

struct packed rsdp {
	char signature[8];
	uint8_t checksum;
	char oem[6];
	uint8_t revision;
	uint32_t rsdt, len;
	uint64_t xsdt;
	uint8_t extended_checksum, reserved[3];
};

struct packed table_header {
	char signature[4];
	uint32_t len;
	uint8_t revision, checksum;
	char oem[6], oem_table[8];
	uint32_t oem_revision;
	char creator[4];
	uint32_t creator_revision;
};

struct packed generic_address {
	uint8_t space, bit_width, bit_offset, access_size;
	uint64_t address;
};

struct packed fadt {
	uint8_t fixed_hardware[73];
	uint16_t pc_flags;
	uint8_t reserved;
	uint32_t flags;
	struct generic_address reset;
	uint8_t reset_value;
	uint16_t arm_flags;
	uint8_t minor_version;
	uint64_t facs, dsdt;
	struct generic_address fixed_hardware_blocks[8];
	struct generic_address sleep_control, sleep_status;
	char hypervisor[8];
};
_Static_assert(sizeof(struct table_header) + sizeof(struct fadt) == 276, "FADT revision 6");

struct packed madt_lapic {
	uint8_t type, len, processor, apic_id;
	uint32_t enabled;
};

struct packed madt_ioapic {
	uint8_t type, len, id, reserved;
	uint32_t address, first_irq;
};

struct tables {
	const struct guest_memory *memory;
	uint64_t next;
};

/* Puts a header in front of @body, and returns the table's address. */
static uint64_t add_table(struct tables *tables, const char *signature, uint8_t revision,
			  const void *body, size_t len)
{
	const uint64_t address = tables->next;
	struct table_header header = {
		.len = sizeof(header) + len,
		.revision = revision,
		.oem = OEM,
		.oem_table = "MICROVM ",
		.creator = "WICK",
	};

	memcpy(header.signature, signature, sizeof(header.signature));
	header.checksum = firmware_checksum(&header, sizeof(header)) + firmware_checksum(body, len);
	firmware_write(tables->memory, address, &header, sizeof(header));
	firmware_write(tables->memory, address + sizeof(header), body, len);
	tables->next = ALIGN_UP(address + header.len, 16);
	return address;
}

static void describe_virtio(struct buffer *aml, unsigned slot)
{
	scoped_heap char *name = xasprintf("V%03u", slot);
	size_t device = aml_device(aml, name);

	aml_name_string(aml, "_HID", "LNRO0005");
	aml_name_integer(aml, "_UID", slot);
	aml_name_integer(aml, "_CCA", 1);
	aml_name_resources(aml, (struct aml_resources){
					.memory = VIRTIO_ADDRESS + slot * VIRTIO_MMIO_WINDOW,
					.memory_len = VIRTIO_MMIO_WINDOW,
					.irq = VIRTIO_IRQ + slot,
				});
	aml_end(aml, device);
}

static void describe_serial(struct buffer *aml)
{
	size_t device = aml_device(aml, "COM1");

	aml_name_integer(aml, "_HID", EISA_ID_16550);
	aml_name_resources(aml, (struct aml_resources){ .ports = { SERIAL_PORT },
							.port_count = SERIAL_REGISTERS,
							.irq = SERIAL_IRQ });
	aml_end(aml, device);
}

static void describe_keyboard(struct buffer *aml)
{
	size_t device = aml_device(aml, "PS2_");

	aml_name_integer(aml, "_HID", EISA_ID_KEYBOARD);
	aml_name_resources(aml, (struct aml_resources){
					.ports = { KEYBOARD_DATA_PORT, KEYBOARD_COMMAND_PORT },
					.port_count = 1,
					.irq = KEYBOARD_IRQ });
	aml_end(aml, device);
}

/* QEMU's pvpanic, for which Linux has a driver. */
static void describe_panic_port(struct buffer *aml)
{
	size_t device = aml_device(aml, "PANC");

	aml_name_string(aml, "_HID", "QEMU0001");
	aml_name_resources(aml, (struct aml_resources){ .ports = { PANIC_PORT }, .port_count = 1 });
	aml_end(aml, device);
}

static void describe_vmgenid(struct buffer *aml)
{
	size_t device = aml_device(aml, "VGEN");

	aml_name_string(aml, "_HID", "VMGENCTR");
	aml_name_string(aml, "_CID", "VM_Gen_Counter");
	aml_name_string(aml, "_DDN", "VM_Gen_Counter");
	aml_name_pair(aml, "ADDR", VMGENID_ADDRESS, 0);
	aml_end(aml, device);
}

static void describe_vmclock(struct buffer *aml)
{
	size_t device = aml_device(aml, "VCLK");

	aml_name_string(aml, "_HID", "AMZNC10C");
	aml_name_string(aml, "_CID", "VMCLOCK");
	aml_name_string(aml, "_DDN", "VMCLOCK");
	aml_name_resources(aml, (struct aml_resources){ .memory = VMCLOCK_ADDRESS,
							.memory_len = VMCLOCK_SIZE });
	aml_end(aml, device);
}

/* VMGenID and VMClock have no interrupt of their own: a generic event device notifies them. */
static void describe_clone_event(struct buffer *aml)
{
	size_t device = aml_device(aml, "GED_");

	aml_name_string(aml, "_HID", "ACPI0013");
	aml_name_resources(aml, (struct aml_resources){ .irq = CLONE_IRQ });

	size_t method = aml_method(aml, "_EVT", 1);
	size_t branch = aml_if_argument_is(aml, CLONE_IRQ);
	aml_notify(aml, "VGEN", NOTIFY_CHANGED);
	aml_notify(aml, "VCLK", NOTIFY_CHANGED);
	aml_end(aml, branch);
	aml_end(aml, method);
	aml_end(aml, device);
}

static uint64_t add_dsdt(struct tables *tables, unsigned virtio_slots)
{
	scoped_buffer aml = { 0 };
	size_t bus = aml_scope(&aml, "\\_SB_");

	for (unsigned slot = 0; slot < virtio_slots; slot++)
		describe_virtio(&aml, slot);
	describe_serial(&aml);
	describe_keyboard(&aml);
	describe_panic_port(&aml);
	describe_vmgenid(&aml);
	describe_vmclock(&aml);
	describe_clone_event(&aml);
	aml_end(&aml, bus);
	aml_name_pair(&aml, "_S5_", SLEEP_TYPE_OFF, 0);
	return add_table(tables, "DSDT", 2, aml.bytes, aml.len);
}

static struct generic_address byte_port(uint16_t port)
{
	return (struct generic_address){
		.space = 1, .bit_width = 8, .access_size = 1, .address = port
	};
}

static uint64_t add_fadt(struct tables *tables, uint64_t dsdt)
{
	const struct fadt fadt = {
		.pc_flags = PC_NO_VGA | PC_NO_CMOS_CLOCK,
		.flags = FADT_HARDWARE_REDUCED | FADT_HAS_RESET | FADT_NO_POWER_BUTTON |
			 FADT_NO_SLEEP_BUTTON,
		.reset = byte_port(KEYBOARD_COMMAND_PORT),
		.reset_value = RESET_COMMAND,
		.minor_version = 5,
		.dsdt = dsdt,
		.sleep_control = byte_port(SLEEP_PORT),
		.sleep_status = byte_port(SLEEP_PORT),
		.hypervisor = "Wick",
	};

	return add_table(tables, "FACP", 6, &fadt, sizeof(fadt));
}

static uint64_t add_madt(struct tables *tables, unsigned cpus)
{
	const struct madt_ioapic ioapic = { .type = 1,
					    .len = sizeof(ioapic),
					    .address = IOAPIC_ADDRESS };
	const uint32_t lapic_address_and_flags[] = { LAPIC_ADDRESS, 0 };
	scoped_buffer body = { 0 };

	buffer_append(&body, lapic_address_and_flags, sizeof(lapic_address_and_flags));
	buffer_append(&body, &ioapic, sizeof(ioapic));
	for (unsigned id = 0; id < cpus; id++) {
		const struct madt_lapic lapic = {
			.len = sizeof(lapic), .processor = id, .apic_id = id, .enabled = 1
		};

		buffer_append(&body, &lapic, sizeof(lapic));
	}
	return add_table(tables, "APIC", 6, body.bytes, body.len);
}

void acpi_install(const struct guest_memory *memory, unsigned cpus, unsigned virtio_slots)
{
	struct tables tables = { .memory = memory, .next = ACPI_TABLES };
	struct rsdp rsdp = {
		.signature = "RSD PTR ", .oem = OEM, .revision = 2, .len = sizeof(rsdp)
	};
	uint64_t listed[2];

	listed[0] = add_fadt(&tables, add_dsdt(&tables, virtio_slots));
	listed[1] = add_madt(&tables, cpus);
	rsdp.xsdt = add_table(&tables, "XSDT", 1, listed, sizeof(listed));
	rsdp.checksum = firmware_checksum(&rsdp, offsetof(struct rsdp, len));
	rsdp.extended_checksum = firmware_checksum(&rsdp, sizeof(rsdp));
	firmware_write(memory, ACPI_RSDP, &rsdp, sizeof(rsdp));
}
