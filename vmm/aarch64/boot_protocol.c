/* Hands the machine to a kernel, by Linux's boot protocol. */
#include "vmm/aarch64/device_tree.h"
#include "vmm/aarch64/platform.h"
#include "vmm/vmgenid.h"

int arch_boot(struct machine *machine, const struct boot_images *files,
	      const struct vm_config *config, const char *cmdline, struct err *e)
{
	const struct guest_memory *memory = &machine->memory;
	const struct vcpu *first = machine->vcpus.all;
	struct loaded_kernel kernel;

	if (load_kernel(memory, &files->kernel, &kernel, e) < 0)
		return wrap(e, "kernel %s", config->boot->kernel_image_path);
	if (files->initrd.fd >= 0 && load_initrd(memory, &files->initrd, &kernel, e) < 0)
		return wrap(e, "initrd %s", config->boot->initrd_path);

	cpu_drop_hidden_features(&machine->arch->cpu);
	/* KVM's reset state is the one that Linux asks for: EL1, with interrupts masked. */
	if (cpus_reset(machine, NULL, e) < 0 || cpus_customize(machine, e) < 0 ||
	    device_tree_install(machine, &kernel, cmdline, e) < 0 ||
	    vmgenid_install(memory, e) < 0 ||
	    register_set(first, CORE_REGISTER(regs[0]), &kernel.device_tree, e) < 0)
		return -1;
	return register_set(first, CORE_REGISTER(pc), &kernel.entry, e);
}
