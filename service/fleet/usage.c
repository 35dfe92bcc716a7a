#include "service/fleet/usage.h"

#include "service/fleet/bucket/document.h"
#include "service/fleet/nomad.h"
#include "service/tenants/api_keys.h"

#define USAGE "usage/"

static json_int_t this_month(void)
{
	struct tm now;

	(void)gmtime_r(&(time_t){ time(NULL) }, &now);
	return (now.tm_year + 1900) * 100LL + now.tm_mon + 1;
}

/* Of a node that has left, only the run time counts. One at our address is such a node. */
static int enter_ours(json_t *all, void *context, struct err *e)
{
	const struct holding *here = context;
	const char *tag;
	json_t *entry;
	void *next;

	json_object_set_new(all, settings.tag,
			    json_pack("{ss sI sI sI sI sI}", "address", settings.address,
				      "sandboxes", here->sandboxes, "memory_mib", here->memory_mib,
				      "storage_bytes", here->storage_bytes, "run_ms", here->run_ms,
				      "month", this_month()));
	json_object_foreach_safe(all, next, tag, entry) {
		const char *address = text_at(entry, "address");
		const bool is_replaced = strcmp(address, settings.address) == 0 &&
					 strcmp(tag, settings.tag) != 0;

		if (number_at(entry, "month") < this_month() && !nomad_lists(address))
			json_object_del(all, tag);
		else if (is_replaced)
			json_object_set_new(all, tag,
					    json_pack("{sI sI}", "run_ms",
						      number_at(entry, "run_ms"), "month",
						      number_at(entry, "month")));
	}
	return 0;
}

int holding_exchange(const char *tenant, struct holding here, struct holding *elsewhere,
		     struct err *e)
{
	scoped_document all = document_at("holdings/%s", tenant);
	const char *tag;
	json_t *entry;

	*elsewhere = (struct holding){ 0 };
	if (document_change(&all, enter_ours, &here, e) < 0)
		return -1;
	json_object_foreach(all.json, tag, entry) {
		if (strcmp(tag, settings.tag) == 0)
			continue;
		if (number_at(entry, "month") == this_month())
			elsewhere->run_ms += number_at(entry, "run_ms");
		if (!nomad_lists(text_at(entry, "address")))
			continue;
		elsewhere->sandboxes += number_at(entry, "sandboxes");
		elsewhere->memory_mib += number_at(entry, "memory_mib");
		elsewhere->storage_bytes += number_at(entry, "storage_bytes");
	}
	return 0;
}

int fleet_usage_publish(const char *tenant, struct err *e)
{
	scoped_document ours = document_at(USAGE "%s/%s", tenant, settings.tag);
	json_auto_t *rows = usage_rows(tenant, e), *json = json_pack("{sO}", "days", rows);

	return rows ? document_write(&ours, json, e) : -1;
}

json_t *fleet_usage_rows(const char *tenant, struct err *e)
{
	scoped_heap char *prefix = tenant ? xasprintf(USAGE "%s/", tenant) : xstrdup(USAGE);
	json_auto_t *all = tenant && tenant_check_name(tenant, e) < 0 ? NULL :
									documents_read(prefix, e);
	json_t *rows = all ? json_array() : NULL, *of_node;
	const char *name;

	json_object_foreach(all, name, of_node)
		json_array_extend(rows, json_object_get(of_node, "days"));
	return rows;
}
