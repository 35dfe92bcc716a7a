#include "vmm/device_update.h"

#include "devices/block/block.h"
#include "devices/fs/fs.h"
#include "devices/memory/pmem.h"
#include "devices/net/net.h"

static int find_device(const struct vmm *vmm, enum device_kind kind, const char *id, size_t *index,
		       struct err *e)
{
	*index = config_find(&vmm->config, kind, id);
	if (*index == config_count(&vmm->config, kind))
		return fail(e, "the microVM has none with the id '%s'; see GET /vm/config", id);
	return 0;
}

int vmm_update_drive(struct vmm *vmm, const struct drive_patch *patch,
		     const struct passed_fds *passed, struct err *e)
{
	struct limiter_config limits;
	size_t index;

	if (find_device(vmm, DEVICE_DRIVE, patch->drive_id, &index, e) < 0)
		return -1;

	struct drive_config drive = *config_drive(&vmm->config, index);
	const bool changes_limits = patch->rate_limiter || patch->allowance_mib;
	if (!patch->path_on_host && (!changes_limits || patch->layers.items))
		return fail(e, "there is nothing to change; give path_on_host or rate_limiter");
	if (patch->path_on_host && drive.layers.count && !patch->layers.items)
		return fail(e,
			    "drive '%s' has layers; give those for the new base, or an empty list",
			    drive.drive_id);
	if (patch->path_on_host) {
		drive.path_on_host = patch->path_on_host;
		drive.layers = patch->layers;
	}
	drive.rate_limiter = limiter_config_merge(drive.rate_limiter, patch->rate_limiter, &limits);

	loop_lock(&vmm->host.disk_loop);
	int result = block_update(vmm->devices[DEVICE_DRIVE][index], &drive, patch, passed, e);
	loop_unlock(&vmm->host.disk_loop);
	if (result == 0)
		vmm_record_device(vmm, DEVICE_DRIVE, index, &drive);
	return result;
}

int vmm_update_interface(struct vmm *vmm, const struct net_patch *patch, struct err *e)
{
	struct limiter_config rx, tx;
	size_t index;

	if (find_device(vmm, DEVICE_NET, patch->iface_id, &index, e) < 0)
		return -1;

	struct net_config net = ((struct net_config *)vmm->config.interfaces.items)[index];
	net.rx_rate_limiter = limiter_config_merge(net.rx_rate_limiter, patch->rx_rate_limiter,
						   &rx);
	net.tx_rate_limiter = limiter_config_merge(net.tx_rate_limiter, patch->tx_rate_limiter,
						   &tx);

	loop_lock(&vmm->host.io_loop);
	int result = net_update(vmm->devices[DEVICE_NET][index], patch, e);
	loop_unlock(&vmm->host.io_loop);
	if (result == 0)
		vmm_record_device(vmm, DEVICE_NET, index, &net);
	return result;
}

int vmm_update_pmem(struct vmm *vmm, const struct pmem_patch *patch, struct err *e)
{
	struct limiter_config limits;
	size_t index;

	if (find_device(vmm, DEVICE_PMEM, patch->id, &index, e) < 0)
		return -1;

	struct pmem_config pmem = ((struct pmem_config *)vmm->config.pmem.items)[index];
	pmem.rate_limiter = limiter_config_merge(pmem.rate_limiter, patch->rate_limiter, &limits);

	loop_lock(&vmm->host.disk_loop);
	int result = pmem_update(vmm->devices[DEVICE_PMEM][index], patch, e);
	loop_unlock(&vmm->host.disk_loop);
	if (result == 0)
		vmm_record_device(vmm, DEVICE_PMEM, index, &pmem);
	return result;
}

int vmm_update_fs(struct vmm *vmm, const struct fs_patch *patch, const struct passed_fds *passed,
		  struct err *e)
{
	if (!vmm->config.fs)
		return fail(e, "the microVM has none; call PUT /fs before the start");

	loop_lock(&vmm->host.io_loop);
	int result = fs_connect(vmm->devices[DEVICE_FS][0], patch->socket, passed, e);
	loop_unlock(&vmm->host.io_loop);
	return result;
}

int vmm_update_balloon(struct vmm *vmm, const struct balloon_config *balloon, struct err *e)
{
	struct vm_config draft = vmm->config;

	draft.balloon = (struct balloon_config *)balloon;
	if (config_check(&draft, e) < 0)
		return -1;

	loop_lock(&vmm->host.io_loop);
	int result = balloon_update(vmm->devices[DEVICE_BALLOON][0], balloon, e);
	loop_unlock(&vmm->host.io_loop);
	if (result == 0)
		vmm_record_device(vmm, DEVICE_BALLOON, 0, balloon);
	return result;
}

struct balloon_status vmm_balloon_status(struct vmm *vmm)
{
	loop_lock(&vmm->host.io_loop);
	struct balloon_status status = balloon_get_status(vmm->devices[DEVICE_BALLOON][0]);
	loop_unlock(&vmm->host.io_loop);
	return status;
}

void vmm_start_hinting(struct vmm *vmm, bool acknowledge_on_stop)
{
	loop_lock(&vmm->host.io_loop);
	balloon_start_hinting(vmm->devices[DEVICE_BALLOON][0], acknowledge_on_stop);
	loop_unlock(&vmm->host.io_loop);
}

void vmm_stop_hinting(struct vmm *vmm)
{
	loop_lock(&vmm->host.io_loop);
	balloon_stop_hinting(vmm->devices[DEVICE_BALLOON][0]);
	loop_unlock(&vmm->host.io_loop);
}

int vmm_change_metadata(struct vmm *vmm, json_t *json, bool is_patch, struct err *e)
{
	loop_lock(&vmm->host.io_loop);
	int result = (is_patch ? mmds_patch : mmds_put)(&vmm->mmds, json, e);
	loop_unlock(&vmm->host.io_loop);
	return result;
}

json_t *vmm_copy_metadata(struct vmm *vmm)
{
	loop_lock(&vmm->host.io_loop);
	json_t *copy = json_deep_copy(vmm->mmds.data);
	loop_unlock(&vmm->host.io_loop);
	return copy && !json_is_null(copy) ? copy : json_object();
}
