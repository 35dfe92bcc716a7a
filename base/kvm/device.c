#include "base/kvm/device.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/architecture.h"
#include "base/fd.h"

#define CAPABILITY(name) { name, #name }

static const struct {
	unsigned long number;
	const char *name;
} needed[] = {
	CAPABILITY(KVM_CAP_USER_MEMORY), CAPABILITY(KVM_CAP_IRQCHIP),
	CAPABILITY(KVM_CAP_IOEVENTFD),	 CAPABILITY(KVM_CAP_IRQFD),
	CAPABILITY(KVM_CAP_MP_STATE),	 CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
};

static int explain_open_failure(struct err *e)
{
	(void)fail_errno(e, "open /dev/kvm");
	switch (e->errnum) {
	case EACCES:
	case EPERM:
		return advise(e, "join the group that owns it (sudo usermod -aG kvm $USER) and log "
				 "in again, or give this container the device and that group");
	case ENOENT:
		if (access("/sys/class/misc/kvm", F_OK) == 0)
			return advise(e, "this kernel has KVM, so start the container with "
					 "--device /dev/kvm");
		__attribute__((fallthrough));
	case ENODEV:
	case ENXIO:
		return advise(e, "enable virtualization in the firmware and, on x86-64, load "
				 "kvm_intel or kvm_amd; in a VM, enable nested virtualization");
	default:
		return -1;
	}
}

/* PVM runs only guests that were built for it, and others can take the host down. */
int kvm_device_refuse_pvm(struct err *e)
{
	if (access("/sys/module/kvm_pvm", F_OK) == 0)
		return fail(e,
			    "use /dev/kvm: it is backed by PVM, which cannot run standard guests; "
			    "use a host with hardware virtualization");
	return 0;
}

int kvm_device_open(struct err *e)
{
	if (kvm_device_refuse_pvm(e) < 0)
		return -1;

	scoped_fd fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return explain_open_failure(e);
	if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return fail(e, "use /dev/kvm: it does not answer as KVM; recreate it as 10:232");
	return fd_take(&fd);
}

int kvm_device_check(int kvm_fd, struct err *e)
{
	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (ioctl(kvm_fd, KVM_CHECK_EXTENSION, needed[i].number) <= 0)
			return fail(e, "use /dev/kvm: it lacks %s; use Linux 5.10 or later",
				    needed[i].name);
	}
	return 0;
}

static unsigned long vm_type(int kvm_fd, unsigned address_bits)
{
	if (OWN_MACHINE != EM_AARCH64)
		return 0;

	const int widest = ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
	return min_u64(widest > 0 ? widest : 0, address_bits);
}

int kvm_create_vm(int kvm_fd, unsigned address_bits, struct err *e)
{
	const unsigned long type = vm_type(kvm_fd, address_bits);
	int fd = TEMP_FAILURE_RETRY(ioctl(kvm_fd, KVM_CREATE_VM, type));

	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "create a KVM virtual machine");
	return e->errnum == EBUSY ? advise(e, "stop the other hypervisor, such as VirtualBox") : -1;
}
