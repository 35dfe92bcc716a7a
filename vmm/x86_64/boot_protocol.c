/* Hands the machine to a kernel, by Linux's 64-bit boot protocol or by Xen's PVH. */
#include <asm/processor-flags.h>
#include <string.h>

#include "vmm/vmgenid.h"
#include "vmm/x86_64/firmware.h"
#include "vmm/x86_64/kaslr.h"
#include "vmm/x86_64/layout.h"
#include "vmm/x86_64/loader.h"
#include "vmm/x86_64/msr.h"
#include "vmm/x86_64/platform.h"

#define E820_RAM 1
#define E820_RESERVED 2
#define MAP_ENTRIES_MAX (GUEST_REGIONS_MAX + 2)
#define LOADER_UNREGISTERED 0xff

#define EFER_LONG_MODE (BIT(8) | BIT(10))
#define PAGE_PRESENT_WRITABLE 0x3
#define PAGE_HUGE 0x80
#define FAST_STRINGS BIT(0)
#define MTRRS_ON_WRITE_BACK 0x806

/* The PVH structures, as in Xen's arch-x86/hvm/start_info.h. */
#define PVH_MAGIC 0x336ec578

struct pvh_start_info {
	uint32_t magic, version, flags, module_count;
	uint64_t modules, cmdline, rsdp, map;
	uint32_t map_count, reserved;
};

struct pvh_module {
	uint64_t address, size, cmdline, reserved;
};

struct map_entry {
	uint64_t address, size;
	uint32_t type, reserved;
};

static size_t memory_map(const struct guest_memory *memory, struct map_entry *map)
{
	size_t count = 0;

	map[count++] = (struct map_entry){ .size = FIRMWARE_START, .type = E820_RAM };
	map[count++] = (struct map_entry){ .address = FIRMWARE_START,
					   .size = FIRMWARE_END - FIRMWARE_START,
					   .type = E820_RESERVED };
	for (size_t i = 0; i < memory->region_count; i++) {
		const struct guest_region *region = &memory->regions[i];
		uint64_t start = max_u64(region->address, KERNEL_MIN_ADDRESS);

		map[count++] = (struct map_entry){ .address = start,
						   .size = region->address + region->size - start,
						   .type = E820_RAM };
	}
	return count;
}

static void write_pvh_info(const struct guest_memory *memory, const struct loaded_kernel *kernel)
{
	struct map_entry map[MAP_ENTRIES_MAX];
	const struct pvh_module initrd = { .address = kernel->initrd_address,
					   .size = kernel->initrd_size };
	const struct pvh_start_info info = {
		.magic = PVH_MAGIC,
		.version = 1,
		.module_count = kernel->initrd_size != 0,
		.modules = PVH_MODULES,
		.cmdline = CMDLINE_ADDRESS,
		.rsdp = ACPI_RSDP,
		.map = ZERO_PAGE,
		.map_count = memory_map(memory, map),
	};

	firmware_write(memory, PVH_START_INFO, &info, sizeof(info));
	firmware_write(memory, PVH_MODULES, &initrd, sizeof(initrd));
	firmware_write(memory, ZERO_PAGE, map, info.map_count * sizeof(map[0]));
}

static void write_zero_page(const struct guest_memory *memory, const struct loaded_kernel *kernel)
{
	struct boot_params params = { .hdr = kernel->header, .acpi_rsdp_addr = ACPI_RSDP };
	struct map_entry map[MAP_ENTRIES_MAX];

	params.hdr.type_of_loader = LOADER_UNREGISTERED;
	params.hdr.cmd_line_ptr = CMDLINE_ADDRESS;
	params.hdr.ramdisk_image = kernel->initrd_address;
	params.hdr.ramdisk_size = kernel->initrd_size;
	params.e820_entries = memory_map(memory, map);
	for (size_t i = 0; i < params.e820_entries; i++)
		params.e820_table[i] = (struct boot_e820_entry){ map[i].address, map[i].size,
								 map[i].type };
	firmware_write(memory, ZERO_PAGE, &params, sizeof(params));
}

static void write_identity_map(const struct guest_memory *memory)
{
	const uint64_t to_pdpt = BOOT_PDPT | PAGE_PRESENT_WRITABLE;
	const uint64_t to_directory = BOOT_PAGE_DIRECTORY | PAGE_PRESENT_WRITABLE;
	uint64_t directory[BOOT_MAPPED_SIZE / (2 * MiB)];

	for (size_t i = 0; i < ARRAY_SIZE(directory); i++)
		directory[i] = i * 2 * MiB | PAGE_HUGE | PAGE_PRESENT_WRITABLE;
	firmware_write(memory, BOOT_PML4, &to_pdpt, sizeof(to_pdpt));
	firmware_write(memory, BOOT_PDPT, &to_directory, sizeof(to_directory));
	firmware_write(memory, BOOT_PAGE_DIRECTORY, directory, sizeof(directory));
}

/* The GDT entry of a segment that starts at zero. */
static uint64_t descriptor(const struct kvm_segment *s)
{
	uint64_t limit = s->g ? s->limit >> 12 : s->limit;
	uint64_t flags = s->type | s->s << 4 | s->present << 7 | s->l << 13 | s->db << 14 |
			 s->g << 15;

	return (limit & 0xffff) | (limit >> 16) << 48 | flags << 40;
}

static void set_segments(const struct guest_memory *memory, struct kvm_sregs *sregs, bool long_mode)
{
	enum { EXECUTE_READ = 0xb, READ_WRITE = 0x3, BUSY_TSS = 0xb };
	const struct kvm_segment flat = {
		.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1, .db = 1
	};

	sregs->cs = sregs->ds = flat;
	sregs->cs.selector = 0x08;
	sregs->cs.type = EXECUTE_READ;
	sregs->cs.l = long_mode;
	sregs->cs.db = !long_mode;
	sregs->ds.selector = 0x10;
	sregs->ds.type = READ_WRITE;
	sregs->es = sregs->fs = sregs->gs = sregs->ss = sregs->ds;
	sregs->tr = (struct kvm_segment){
		.selector = 0x18, .limit = 0x67, .type = BUSY_TSS, .present = 1
	};

	const uint64_t gdt[] = { 0, descriptor(&sregs->cs), descriptor(&sregs->ds),
				 descriptor(&sregs->tr) };
	firmware_write(memory, BOOT_GDT, gdt, sizeof(gdt));
	sregs->gdt = (struct kvm_dtable){ .base = BOOT_GDT, .limit = sizeof(gdt) - 1 };
	sregs->idt = (struct kvm_dtable){ .base = BOOT_IDT, .limit = sizeof(uint64_t) - 1 };
}

static int enter_kernel(struct machine *machine, const struct loaded_kernel *kernel, struct err *e)
{
	const struct guest_memory *memory = &machine->memory;
	const int fd = machine->vcpus.all[0].fd;
	struct kvm_regs regs = { .rip = kernel->entry, .rflags = X86_EFLAGS_FIXED };
	struct kvm_sregs sregs;

	if (kvm_call(fd, KVM_GET_SREGS, &sregs, e) < 0)
		return -1;
	set_segments(memory, &sregs, !kernel->is_pvh);
	sregs.cr0 = X86_CR0_PE | X86_CR0_ET;
	if (kernel->is_pvh) {
		write_pvh_info(memory, kernel);
		regs.rbx = PVH_START_INFO;
	} else {
		write_zero_page(memory, kernel);
		write_identity_map(memory);
		sregs.cr0 |= X86_CR0_PG;
		sregs.cr3 = BOOT_PML4;
		sregs.cr4 = X86_CR4_PAE;
		sregs.efer = EFER_LONG_MODE;
		regs.rsi = ZERO_PAGE;
		regs.rsp = regs.rbp = BOOT_STACK;
	}
	if (kvm_call(fd, KVM_SET_SREGS, &sregs, e) < 0)
		return -1;
	return kvm_call(fd, KVM_SET_REGS, &regs, e);
}

static int change_msr(int fd, uint32_t index, struct bit_pattern bits, struct err *e)
{
	uint64_t value;

	if (msr_get(fd, index, &value, e) < 0)
		return -1;
	return msr_set(fd, index, bit_pattern_apply(bits, value), e);
}

/* What firmware would have done. The rest of KVM's reset state suits Linux as it is. */
static int init_vcpu(struct vcpu *vcpu, struct err *e)
{
	const struct msr_patterns *template = &vcpu->machine->arch->cpu.msrs;
	const struct bit_pattern fast_strings = { .mask = FAST_STRINGS, .value = FAST_STRINGS };
	struct cpuid cpuid = vcpu->machine->arch->cpu.cpuid;

	cpuid_set_apic_id(&cpuid, &vcpu->machine->config, vcpu->index);
	cpuid_drop_empty(&cpuid);
	if (kvm_call(vcpu->fd, KVM_SET_CPUID2, &cpuid, e) < 0 ||
	    change_msr(vcpu->fd, MSR_MISC_ENABLE, fast_strings, e) < 0 ||
	    msr_set(vcpu->fd, MSR_MTRR_DEFAULT_TYPE, MTRRS_ON_WRITE_BACK, e) < 0)
		return -1;
	for (size_t i = 0; i < template->count; i++) {
		const struct msr_pattern *msr = &template->entries[i];

		if (change_msr(vcpu->fd, msr->index, msr->bits, e) < 0)
			return advise(e, "take it out of the CPU template");
	}
	return 0;
}

int arch_boot(struct machine *machine, const struct boot_images *files,
	      const struct vm_config *config, const char *cmdline, struct err *e)
{
	const struct guest_memory *memory = &machine->memory;
	struct loaded_kernel kernel;

	if (config->cpu &&
	    cpu_template_require_leaves(config->cpu, &machine->arch->cpu.cpuid, e) < 0)
		return -1;
	if (load_kernel(memory, &files->kernel, &kernel, e) < 0 ||
	    kaslr_apply(memory, &files->kernel, cmdline, &kernel, e) < 0)
		return wrap(e, "kernel %s", config->boot->kernel_image_path);
	if (files->initrd.fd >= 0 && load_initrd(memory, &files->initrd, &kernel, e) < 0)
		return wrap(e, "initrd %s", config->boot->initrd_path);

	firmware_write(memory, CMDLINE_ADDRESS, cmdline, strlen(cmdline) + 1);
	firmware_install(memory, machine->vcpus.count, machine->slot_count);
	for (unsigned i = 0; i < machine->vcpus.count; i++) {
		if (init_vcpu(&machine->vcpus.all[i], e) < 0)
			return wrap(e, "set up vCPU %u", i);
	}
	if (vmgenid_install(memory, e) < 0)
		return -1;
	return enter_kernel(machine, &kernel, e);
}
