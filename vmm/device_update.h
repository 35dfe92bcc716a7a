/* Changes to the devices of a microVM that has started. A refusal changes nothing. */
#pragma once

#include "devices/memory/balloon.h"
#include "vmm/vmm.h"

must_check int vmm_update_drive(struct vmm *vmm, const struct drive_patch *patch,
				const struct passed_fds *passed, struct err *e);
must_check int vmm_update_interface(struct vmm *vmm, const struct net_patch *patch, struct err *e);
must_check int vmm_update_pmem(struct vmm *vmm, const struct pmem_patch *patch, struct err *e);
must_check int vmm_update_fs(struct vmm *vmm, const struct fs_patch *patch,
			     const struct passed_fds *passed, struct err *e);

/* These need a microVM that has a balloon. */
must_check int vmm_update_balloon(struct vmm *vmm, const struct balloon_config *balloon,
				  struct err *e);
struct balloon_status vmm_balloon_status(struct vmm *vmm);
void vmm_start_hinting(struct vmm *vmm, bool acknowledge_on_stop);
void vmm_stop_hinting(struct vmm *vmm);

/* These work before the start too. */
must_check int vmm_change_metadata(struct vmm *vmm, json_t *json, bool is_patch, struct err *e);
json_t *vmm_copy_metadata(struct vmm *vmm);
