/* The handlers under /mmds. */
#include "api/routes.h"
#include "vmm/device_update.h"

static int need_service(struct call *call)
{
	if (vmm_has_started(call->vmm) && !call->vmm->config.mmds)
		return fail(&call->e,
			    "no interface reaches it; call PUT /mmds/config before the start");
	return 0;
}

int get_mmds(struct call *call)
{
	if (need_service(call) < 0)
		return -1;
	call->result = vmm_copy_metadata(call->vmm);
	return 0;
}

int change_mmds(struct call *call)
{
	const bool is_patch = call->route->method == HTTP_PATCH;

	if (need_service(call) == 0 &&
	    vmm_change_metadata(call->vmm, call->json, is_patch, &call->e) == 0)
		return 0;
	call->is_too_large = call->e.code == ERR_TOO_LARGE;
	return -1;
}

int put_mmds_config(struct call *call)
{
	const struct mmds_config *config = call->body;

	call->deprecated = config->version == MMDS_V1;
	return vmm_set_mmds(call->vmm, config, &call->e);
}
