#include "service/core/engine.h"

#include "libwick/job.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/store/store.h"
#include "service/core/shell.h"

static struct wick *wick;

static int explain(const struct wick_error *error, struct err *e)
{
	const int code = error->code;
	const bool is_short = code == ENOSPC || code == ENOMEM || code == EMFILE || code == EAGAIN;

	return fail_as(e, is_short ? ERR_UNAVAILABLE : ERR_OTHER, "%s", error->message);
}

int engine_open(struct err *e)
{
	scoped_heap char *programs = installed_path(".", e);
	struct wick_error error;

	if (!programs)
		return -1;
	wick = wick_open(&(struct wick_options){ .size = sizeof(struct wick_options),
						 .programs = programs },
			 &error);
	return wick ? 0 : explain(&error, e);
}

int engine_fd(void)
{
	return wick->fork_server;
}

static struct wick_sandbox borrow(const struct record *record)
{
	return (struct wick_sandbox){ .wick = wick, .dir = record->dir, .lease = -1 };
}

static int finish(struct wick_job *job, struct sandbox *made, bool *has_booted, struct err *e)
{
	struct wick_result result = { .size = sizeof(result) };
	struct wick_error error;

	if (wick_wait(job, &result, &error) < 0)
		return explain(&error, e);
	if (has_booted)
		*has_booted = result.has_booted;
	if (!made)
		return 0;
	made->record.dir = result.sandbox->dir;
	made->lease = result.sandbox->lease;
	free(result.sandbox);
	return record_load(&made->record, e);
}

static void make_id(const struct service *service, char id[ID_SIZE])
{
	random_id(id);
	memcpy(id, service->id_prefix, strnlen(service->id_prefix, NODE_TAG_LEN));
}

static struct wick_spec spec_of(const char *name, struct vm_size size)
{
	return (struct wick_spec){ .size = sizeof(struct wick_spec),
				   .name = name,
				   .cpus = size.cpus,
				   .memory_mib = size.memory_mib,
				   .disk_mib = size.disk_mib };
}

static void add_operators_limits(const struct service *service, struct wick_spec *spec)
{
	spec->max_processes = service->settings.limits.processes;
	spec->io_mib_per_s = service->settings.limits.io_mib_per_s;
	spec->iops = service->settings.limits.iops;
	spec->audit_bytes = service->settings.limits.audit_bytes;
}

int engine_create(struct service *service, struct sandbox *made, const char *template,
		  const char *image, struct vm_size size, struct err *e)
{
	char id[ID_SIZE];
	struct wick_spec spec = spec_of(id, size);

	make_id(service, id);
	spec.template_name = template;
	spec.image = image;
	add_operators_limits(service, &spec);
	spec.allow = (const char *const *)service->settings.network.allow;
	spec.max_connections = service->settings.network.max_connections;
	spec.net_bytes_per_s = service->settings.network.bytes_per_s;
	spec.max_traffic = service->settings.network.max_traffic;
	if (finish(wick_create(wick, &spec), made, NULL, e) < 0)
		return -1;
	return service->settings.limits.processes ? shell_limit_processes(&made->record, e) : 0;
}

/* Like wick_fork(), whose copy would have its source's limits. */
static struct wick_job *fork_with_limits(const struct record *source, const struct wick_spec *spec)
{
	struct request request;

	wickp_begin(&request, "fork");
	wickp_fd(&request, "sandbox", source->dir);
	wickp_spec(&request, spec);
	wickp_number(&request, "replaces_limits", true);
	return wickp_start(wick, &request);
}

int engine_fork(struct service *service, struct sandbox *made, const struct record *source,
		bool *has_booted, struct err *e)
{
	char id[ID_SIZE];
	struct wick_spec spec = spec_of(id, (struct vm_size){ 0 });

	make_id(service, id);
	add_operators_limits(service, &spec);
	if (finish(fork_with_limits(source, &spec), made, has_booted, e) < 0)
		return -1;
	if (!service->settings.limits.processes &&
	    made->record.limits.processes == source->limits.processes)
		return 0;
	return shell_limit_processes(&made->record, e);
}

int engine_snapshot(struct service *service, struct sandbox *made, const struct record *source,
		    struct err *e)
{
	struct wick_sandbox handle = borrow(source);
	char id[ID_SIZE];

	make_id(service, id);
	return finish(wick_snapshot(&handle, id), made, NULL, e);
}

int engine_resume(const struct record *record, bool *has_booted, struct err *e)
{
	struct wick_sandbox handle = borrow(record);

	return finish(wick_resume(&handle), NULL, has_booted, e);
}

int engine_build(const struct template_spec *given, struct err *e)
{
	struct wick_spec spec = spec_of(given->name, given->size);
	const struct wick_recipe recipe = { .size = sizeof(recipe),
					    .setup = (const char *const *)given->setup,
					    .start = given->start,
					    .ready = given->ready,
					    .timeout_s = given->timeout_s };

	spec.image = given->image;
	spec.env = (const char *const *)given->defaults.env;
	spec.user = given->defaults.user;
	spec.workdir = given->defaults.dir;
	return finish(wick_build_template(wick, &spec, &recipe, -1), NULL, NULL, e);
}

void engine_discard(struct sandbox *sandbox)
{
	const bool is_temporary = sandbox->record.json && !lifetime_is_kept(&sandbox->record);
	struct err ignored; /* the lease's end removes it too, but later */

	if (is_temporary)
		(void)!sandbox_remove(sandbox, &ignored);
	sandbox_close(sandbox);
	if (is_temporary)
		store_collect_garbage();
}
