/* The handlers under /balloon. */
#include "api/routes.h"
#include "vmm/device_update.h"

const struct schema balloon_amount_schema = {
	.size = sizeof(struct balloon_config),
	.fields = FIELDS(
		FIELD(balloon_config, amount_mib, FIELD_U32, .required = true, .max = UINT32_MAX)),
};

const struct schema balloon_interval_schema = {
	.size = sizeof(struct balloon_config),
	.fields = FIELDS(FIELD(balloon_config, stats_polling_interval_s, FIELD_U32,
			       .required = true, .max = UINT16_MAX)),
};

struct hinting_start {
	enum maybe_bool acknowledge_on_stop;
};

const struct schema hinting_start_schema = {
	.size = sizeof(struct hinting_start),
	.fields = FIELDS(FIELD(hinting_start, acknowledge_on_stop, FIELD_MAYBE_BOOL)),
	.ignores_unknown = true,
};

/* By virtio tag. */
static const char *const statistic_names[BALLOON_STATISTICS] = {
	"swap_in",	    "swap_out",	   "major_faults",
	"minor_faults",	    "free_memory", "total_memory",
	"available_memory", "disk_caches", "hugetlb_allocations",
	"hugetlb_failures", "oom_kill",	   "alloc_stall",
	"async_scan",	    "direct_scan", "async_reclaim",
	"direct_reclaim",
};

static int need_balloon(struct call *call)
{
	if (!call->vmm->config.balloon)
		return fail(&call->e, "the microVM has none; call PUT /balloon before the start");
	return 0;
}

static int need_hinting(struct call *call)
{
	if (need_balloon(call) < 0)
		return -1;
	if (!call->vmm->config.balloon->free_page_hinting)
		return fail(&call->e, "hinting is off; set free_page_hinting before the start");
	return 0;
}

int get_balloon(struct call *call)
{
	if (need_balloon(call) < 0)
		return -1;
	call->result = fields_print(&balloon_schema, call->vmm->config.balloon);
	return 0;
}

/* PATCH /balloon changes the amount, and PATCH /balloon/statistics the interval. */
int patch_balloon(struct call *call)
{
	const struct balloon_config *patch = call->body;

	if (need_balloon(call) < 0)
		return -1;

	struct balloon_config balloon = *call->vmm->config.balloon;
	if (call->route->schema == &balloon_amount_schema)
		balloon.amount_mib = patch->amount_mib;
	else
		balloon.stats_polling_interval_s = patch->stats_polling_interval_s;
	return vmm_update_balloon(call->vmm, &balloon, &call->e);
}

/* The guest chose the value, and the JSON library's integers are signed. */
static void put_number(json_t *object, const char *name, uint64_t value)
{
	json_object_set_new(object, name, json_integer((json_int_t)min_u64(value, INT64_MAX)));
}

int get_balloon_statistics(struct call *call)
{
	if (need_balloon(call) < 0)
		return -1;
	if (!call->vmm->config.balloon->stats_polling_interval_s)
		return fail(&call->e,
			    "statistics are off; set stats_polling_interval_s before the start");

	const struct balloon_status status = vmm_balloon_status(call->vmm);
	call->result = json_object();
	put_number(call->result, "target_pages", status.target_pages);
	put_number(call->result, "actual_pages", status.actual_pages);
	put_number(call->result, "target_mib", status.target_pages / BALLOON_PAGES_PER_MIB);
	put_number(call->result, "actual_mib", status.actual_pages / BALLOON_PAGES_PER_MIB);
	for (size_t tag = 0; tag < BALLOON_STATISTICS; tag++) {
		if (status.reported & BIT(tag))
			put_number(call->result, statistic_names[tag], status.statistics[tag]);
	}
	return 0;
}

int get_hinting_status(struct call *call)
{
	if (need_hinting(call) < 0)
		return -1;

	const struct balloon_status status = vmm_balloon_status(call->vmm);
	json_t *guest_id = status.guest_has_hinted ? json_integer(status.guest_hint_id) : NULL;
	call->result = json_pack("{sI so?}", "host_cmd", (json_int_t)status.host_hint_id,
				 "guest_cmd", guest_id);
	return 0;
}

int patch_hinting_start(struct call *call)
{
	const struct hinting_start *start = call->body;

	if (need_hinting(call) < 0)
		return -1;
	vmm_start_hinting(call->vmm, !start || start->acknowledge_on_stop != MAYBE_FALSE);
	return 0;
}

int patch_hinting_stop(struct call *call)
{
	if (need_hinting(call) < 0)
		return -1;
	vmm_stop_hinting(call->vmm);
	return 0;
}
