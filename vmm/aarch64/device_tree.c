#include "vmm/aarch64/device_tree.h"

#include <inttypes.h>
#include <libfdt.h>
#include <sys/random.h>

#include "devices/platform/vmclock.h"
#include "vmm/aarch64/layout.h"
#include "vmm/aarch64/platform.h"
#include "vmm/vmgenid.h"

#define TREE_SIZE_MAX (16 * KiB)
#define SERIAL_HERTZ 1843200
#define BUS_HERTZ 24000000

enum { GIC_HANDLE = 1, CLOCK_HANDLE };
enum { SHARED, PRIVATE };
enum { RISING_EDGE = 1, HIGH_LEVEL = 4 };

/* The first error sticks. */
struct tree {
	void *bytes;
	int error;
};

static void check(struct tree *tree, int result)
{
	tree->error = tree->error ?: result;
}

static void begin(struct tree *tree, const char *name)
{
	check(tree, fdt_begin_node(tree->bytes, name));
}

static void begin_at(struct tree *tree, const char *kind, uint64_t address)
{
	scoped_heap char *name = xasprintf("%s@%" PRIx64, kind, address);

	begin(tree, name);
}

static void end(struct tree *tree)
{
	check(tree, fdt_end_node(tree->bytes));
}

static void put(struct tree *tree, const char *name, const void *value, size_t len)
{
	check(tree, fdt_property(tree->bytes, name, value, (int)len));
}

static void put_cells(struct tree *tree, const char *name, const uint32_t *cells, size_t count)
{
	fdt32_t swapped[12];

	for (size_t i = 0; i < count; i++)
		swapped[i] = cpu_to_fdt32(cells[i]);
	put(tree, name, swapped, count * sizeof(swapped[0]));
}

/* A literal may hold several strings, with a NUL between them. */
#define PUT_TEXT(tree, name, literal) put(tree, name, literal, sizeof(literal))
#define PUT_CELLS(tree, name, ...)                               \
	put_cells(tree, name, (const uint32_t[]){ __VA_ARGS__ }, \
		  ARRAY_SIZE(((const uint32_t[]){ __VA_ARGS__ })))
#define WIDE(number) (uint32_t)((uint64_t)(number) >> 32), (uint32_t)(number)

static void begin_device(struct tree *tree, const char *kind, uint64_t address, uint64_t size)
{
	begin_at(tree, kind, address);
	PUT_CELLS(tree, "reg", WIDE(address), WIDE(size));
}

/* An irqfd raises its line and lowers it at once. */
static void put_interrupt(struct tree *tree, uint32_t irq)
{
	PUT_CELLS(tree, "interrupts", SHARED, irq, RISING_EDGE);
}

static int add_cpus(struct tree *tree, const struct vcpus *vcpus, struct err *e)
{
	begin(tree, "cpus");
	PUT_CELLS(tree, "#address-cells", 2);
	PUT_CELLS(tree, "#size-cells", 0);
	for (unsigned i = 0; i < vcpus->count; i++) {
		uint64_t affinity;

		if (cpu_affinity(&vcpus->all[i], &affinity, e) < 0)
			return -1;
		begin_at(tree, "cpu", affinity);
		PUT_TEXT(tree, "device_type", "cpu");
		PUT_TEXT(tree, "compatible", "arm,armv8");
		PUT_TEXT(tree, "enable-method", "psci");
		PUT_CELLS(tree, "reg", WIDE(affinity));
		end(tree);
	}
	end(tree);

	begin(tree, "psci");
	PUT_TEXT(tree, "compatible", "arm,psci-0.2");
	PUT_TEXT(tree, "method", "hvc");
	end(tree);
	return 0;
}

static void add_memory(struct tree *tree, const struct guest_memory *memory)
{
	for (size_t i = 0; i < memory->region_count; i++) {
		const struct guest_region *region = &memory->regions[i];
		const uint64_t start = max_u64(region->address, KERNEL_BASE);

		begin_device(tree, "memory", start, region->address + region->size - start);
		PUT_TEXT(tree, "device_type", "memory");
		end(tree);
	}
}

static int add_chosen(struct tree *tree, const struct loaded_kernel *kernel, const char *cmdline,
		      struct err *e)
{
	struct {
		uint8_t rng[64], kaslr[8];
	} seeds;

	if (getrandom(&seeds, sizeof(seeds), 0) < 0)
		return fail_errno(e, "seed the guest's random generator");
	begin(tree, "chosen");
	put(tree, "bootargs", cmdline, strlen(cmdline) + 1);
	put(tree, "rng-seed", seeds.rng, sizeof(seeds.rng));
	put(tree, "kaslr-seed", seeds.kaslr, sizeof(seeds.kaslr));
	if (kernel->initrd_size) {
		PUT_CELLS(tree, "linux,initrd-start", WIDE(kernel->initrd_address));
		PUT_CELLS(tree, "linux,initrd-end",
			  WIDE(kernel->initrd_address + kernel->initrd_size));
	}
	end(tree);
	return 0;
}

static void add_gic_and_timer(struct tree *tree, const struct gic *gic, unsigned cpus)
{
	/* The secure, the physical, the virtual and the hypervisor's timer, where KVM has them. */
	enum { SECURE = 13, PHYSICAL = 14, VIRTUAL = 11, HYPERVISOR = 10 };
	const uint32_t flags = HIGH_LEVEL | (gic->version == 2 ? (BIT(cpus) - 1) << 8 : 0);

	begin_at(tree, "interrupt-controller", gic->distributor.address);
	if (gic->version == 3)
		PUT_TEXT(tree, "compatible", "arm,gic-v3");
	else
		PUT_TEXT(tree, "compatible", "arm,gic-400");
	PUT_CELLS(tree, "reg", WIDE(gic->distributor.address), WIDE(gic->distributor.size),
		  WIDE(gic->per_cpu.address), WIDE(gic->per_cpu.size));
	put(tree, "interrupt-controller", "", 0);
	PUT_CELLS(tree, "#interrupt-cells", 3);
	PUT_CELLS(tree, "#address-cells", 0);
	PUT_CELLS(tree, "phandle", GIC_HANDLE);
	end(tree);

	begin(tree, "timer");
	PUT_TEXT(tree, "compatible", "arm,armv8-timer");
	put(tree, "always-on", "", 0);
	PUT_CELLS(tree, "interrupts", PRIVATE, SECURE, flags, PRIVATE, PHYSICAL, flags, PRIVATE,
		  VIRTUAL, flags, PRIVATE, HYPERVISOR, flags);
	end(tree);
}

static void add_serial_port(struct tree *tree)
{
	begin_device(tree, "serial", SERIAL_ADDRESS, DEVICE_WINDOW);
	PUT_TEXT(tree, "compatible", "ns16550a");
	PUT_CELLS(tree, "clock-frequency", SERIAL_HERTZ);
	put_interrupt(tree, SERIAL_IRQ);
	end(tree);
}

static void add_rtc(struct tree *tree)
{
	begin(tree, "bus-clock");
	PUT_TEXT(tree, "compatible", "fixed-clock");
	PUT_CELLS(tree, "#clock-cells", 0);
	PUT_CELLS(tree, "clock-frequency", BUS_HERTZ);
	PUT_CELLS(tree, "phandle", CLOCK_HANDLE);
	end(tree);

	begin_device(tree, "rtc", RTC_ADDRESS, DEVICE_WINDOW);
	PUT_TEXT(tree, "compatible", "arm,pl031\0arm,primecell");
	PUT_CELLS(tree, "clocks", CLOCK_HANDLE);
	PUT_TEXT(tree, "clock-names", "apb_pclk");
	end(tree);
}

static void add_small_devices(struct tree *tree)
{
	begin_device(tree, "vmgenid", VMGENID_ADDRESS, VMGENID_SIZE);
	PUT_TEXT(tree, "compatible", "microsoft,vmgenid");
	put_interrupt(tree, VMGENID_IRQ);
	end(tree);

	begin_device(tree, "ptp", VMCLOCK_ADDRESS, VMCLOCK_SIZE);
	PUT_TEXT(tree, "compatible", "amazon,vmclock");
	put_interrupt(tree, VMCLOCK_IRQ);
	end(tree);

	begin_device(tree, "pvpanic", PANIC_ADDRESS, 2);
	PUT_TEXT(tree, "compatible", "qemu,pvpanic-mmio");
	end(tree);
}

static void add_virtio(struct tree *tree, unsigned slot)
{
	begin_device(tree, "virtio", VIRTIO_ADDRESS + slot * DEVICE_WINDOW, DEVICE_WINDOW);
	PUT_TEXT(tree, "compatible", "virtio,mmio");
	put(tree, "dma-coherent", "", 0);
	put_interrupt(tree, VIRTIO_IRQ + slot);
	end(tree);
}

int device_tree_install(const struct machine *machine, const struct loaded_kernel *kernel,
			const char *cmdline, struct err *e)
{
	scoped_heap void *bytes = xzalloc(TREE_SIZE_MAX);
	struct tree tree = { .bytes = bytes, .error = fdt_create(bytes, TREE_SIZE_MAX) };

	check(&tree, fdt_finish_reservemap(bytes));
	begin(&tree, "");
	PUT_TEXT(&tree, "compatible", "linux,dummy-virt");
	PUT_TEXT(&tree, "model", "Wick");
	PUT_CELLS(&tree, "#address-cells", 2);
	PUT_CELLS(&tree, "#size-cells", 2);
	PUT_CELLS(&tree, "interrupt-parent", GIC_HANDLE);
	if (add_chosen(&tree, kernel, cmdline, e) < 0 || add_cpus(&tree, &machine->vcpus, e) < 0)
		return -1;
	add_memory(&tree, &machine->memory);
	add_gic_and_timer(&tree, &machine->arch->gic, machine->vcpus.count);
	if (wants_serial_port(cmdline))
		add_serial_port(&tree);
	add_rtc(&tree);
	add_small_devices(&tree);
	for (unsigned slot = 0; slot < machine->slot_count; slot++)
		add_virtio(&tree, slot);
	end(&tree);
	check(&tree, fdt_finish(bytes));

	if (tree.error)
		return fail(e, "build the device tree: %s", fdt_strerror(tree.error));
	if (!guest_write(&machine->memory, kernel->device_tree, bytes, fdt_totalsize(bytes)))
		return fail(e, "install the device tree: its place is not in RAM");
	return 0;
}
