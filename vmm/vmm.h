/* Configures, starts and pauses one microVM. Only the control thread calls these. */
#pragma once

#include "devices/net/mmds.h"
#include "snapshot/memory_chain.h"
#include "snapshot/state_file.h"
#include "vmm/boot.h"
#include "vmm/machine.h"

enum vmm_state {
	VMM_FRESH,
	VMM_CONFIGURING, /* on the way to a cold boot, which rules out a snapshot */
	VMM_PREPARED,	 /* waiting for a snapshot's files */
	VMM_RUNNING,
	VMM_PAUSED,
};

struct vmm {
	struct machine_host host;
	enum vmm_state state;
	struct vm_config config;

	/* What the configuration names, opened. */
	struct boot_images boot_images;
	struct virtio_device *devices[DEVICE_KINDS][VIRTIO_DEVICES_MAX + 1];
	struct mmds mmds;

	struct machine *machine;
	struct state_file prepared; /* with the name it came by, and where the machine begins */
	char *prepared_ref;
	size_t prepared_at;
	struct memory_info prepared_memory;
	bool is_restored; /* so RAM that was never touched need not be zero */
	struct snapshot_id last_snapshot;

	struct watch ended;
	bool must_exit;
	int exit_code;
	const char *end_reason;
};

static inline bool vmm_has_started(const struct vmm *vmm)
{
	return vmm->state == VMM_RUNNING || vmm->state == VMM_PAUSED;
}

must_check int vmm_init(struct vmm *vmm, struct console console, bool use_seccomp, struct err *e);

/* These copy their argument. A refusal changes nothing. */
must_check int vmm_set_machine(struct vmm *vmm, const struct machine_config *machine,
			       struct err *e);
/* NULL removes the template. */
must_check int vmm_set_cpu(struct vmm *vmm, const struct cpu_config *template, struct err *e);
must_check int vmm_set_mmds(struct vmm *vmm, const struct mmds_config *mmds, struct err *e);
must_check int vmm_set_boot_source(struct vmm *vmm, const struct boot_source *source,
				   const struct passed_fds *passed, struct err *e);
must_check int vmm_set_device(struct vmm *vmm, enum device_kind kind, const void *device,
			      const struct passed_fds *passed, struct err *e);
must_check int vmm_set_serial(struct vmm *vmm, const struct serial_config *serial,
			      const struct passed_fds *passed, struct err *e);

/* Puts a change that was made to a live device into the configuration. */
void vmm_record_device(struct vmm *vmm, enum device_kind kind, size_t index, const void *device);

must_check int vmm_start(struct vmm *vmm, struct err *e);
void vmm_pause(struct vmm *vmm);
void vmm_resume(struct vmm *vmm);

/* Opens what a loaded configuration names. */
must_check int vmm_create_devices(struct vmm *vmm, const struct passed_fds *passed, struct err *e);
/* Puts the devices into the machine's slots, in the order that fixes their names in the guest. */
must_check int vmm_plug_devices(struct vmm *vmm, struct err *e);
