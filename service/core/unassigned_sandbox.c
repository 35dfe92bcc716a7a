#include "service/core/unassigned_sandbox.h"

void unassigned_discard(struct unassigned *made)
{
	fd_drop(&made->keeper);
	sandbox_discard(&made->sandbox);
	reservation_drop(&made->reservation);
}

int fail_start(struct err *e)
{
	const int errnum = e->code == ERR_GUEST ? 0 : e->errnum;

	if (errnum == ENOSPC || errnum == ENOMEM || errnum == EMFILE || errnum == EAGAIN)
		return reclassify(e, ERR_UNAVAILABLE);
	return blame_server(e);
}

/* A fork has a @source. Its start waits for its agent, as a warm start does. */
static int start(struct service *service, struct unassigned *made, struct sandbox *source,
		 struct err *e)
{
	struct sandbox *sandbox = made->sandbox;

	if (!sandbox)
		return fail_start(e);

	const int has_booted = source && !made->warms_shell ?
				       sandbox_start(sandbox, e) :
				       sandbox_start_warm(sandbox, made->warms_shell, e);
	if (has_booted < 0) {
		sandbox_close(&made->sandbox); /* a removal would be audited without a creation */
		return fail_start(e);
	}
	made->has_booted = has_booted;

	const bool has_new_limit = service->settings.limits.processes ||
				   (source && sandbox_limits(source).processes !=
						      sandbox_limits(sandbox).processes);
	if (has_new_limit && sandbox_limit_inherited_commands(sandbox, e) < 0)
		return blame_server(e);
	made->keeper = sandbox_watch(sandbox, e);
	return made->keeper < 0 ? -1 : 0;
}

int unassigned_create(struct service *service, struct unassigned *made, const char *template,
		      const char *image, struct vm_size size, struct err *e)
{
	char id[ID_SIZE];

	size.cpu_baseline = service->settings.size.cpu_baseline ?: size.cpu_baseline;

	const struct sandbox_spec spec = { .name = service_make_id(service, id),
					   .image = image,
					   .template = template,
					   .size = size,
					   .limits = service->settings.limits,
					   .network = service->settings.network };

	made->sandbox = sandbox_create(&spec, NULL, e);
	return start(service, made, NULL, e);
}

int unassigned_fork(struct service *service, struct unassigned *made, struct sandbox *source,
		    struct err *e)
{
	char id[ID_SIZE];
	const struct copy_spec spec = { .name = service_make_id(service, id),
					.limits = &service->settings.limits };

	made->sandbox = sandbox_copy(source, &spec, e);
	return start(service, made, source, e);
}

int unassigned_snapshot(struct service *service, struct unassigned *made, struct sandbox *source,
			struct err *e)
{
	char id[ID_SIZE];
	const struct copy_spec spec = { .name = service_make_id(service, id), .is_snapshot = true };

	made->sandbox = sandbox_copy(source, &spec, e);
	return made->sandbox ? 0 : fail_start(e);
}
