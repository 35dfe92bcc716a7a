#include "service/mcp/desk.h"

#include <stdio.h>

#include "sandbox/built_in.h"
#include "sandbox/sending.h"
#include "service/shell.h"

#define CHANGES_LISTED_MAX 50
#define SYNC_PATIENCE_NS (600 * NS_PER_S)

static void on_building(void *context, const char *title)
{
	(void)fprintf(stderr, "wick: booting %s and saving it, once\n", title);
}

static const struct progress progress = { on_building, .output_fd = STDERR_FILENO };

static int build(const struct template_spec *spec, struct err *e)
{
	(void)fprintf(stderr, "wick: building '%s', which takes some minutes, once\n", spec->name);
	return template_build(spec, &progress, e);
}

bool desk_has_interpreter(const struct desk *desk)
{
	return strcmp(desk->spec.template ?: "", BUILT_IN_INTERPRETER) == 0;
}

static void discard(struct sandbox *sandbox)
{
	struct err ignored; /* the lease's end removes it too */

	if (sandbox->record.json)
		(void)!sandbox_remove(sandbox, &ignored);
	sandbox_close(sandbox);
	*sandbox = (struct sandbox)SANDBOX_INIT;
}

static int create(struct desk *desk, struct buffer *remarks, struct err *e)
{
	const char *template = desk->spec.template;
	struct record *record = &desk->sandbox.record;

	sending_prepare(&desk->workspace, &desk->spec, desk->spec.defaults.user);
	if ((template && built_in_exists(template) &&
	     built_in_provide(template, NULL, build, e) < 0) ||
	    sandbox_create(&desk->sandbox, &desk->spec, &progress, e) < 0)
		return -1;

	json_auto_t *defaults = json_incref(json_object_get(record->json, "settings"));
	if (desk->workspace.path &&
	    sending_send(&desk->workspace, record, text_or_null_at(defaults, "user"), e) < 0)
		return -1;
	return desk_sync(desk, remarks, e); /* which puts it on the disk */
}

int desk_prepare(struct desk *desk, struct buffer *remarks, struct err *e)
{
	struct sandbox *sandbox = &desk->sandbox;

	if (!sandbox->record.json && create(desk, remarks, e) < 0) {
		discard(sandbox);
		return -1;
	}

	const int state = keeper_find_state(&sandbox->record, e);
	if (state < 0 || state == SANDBOX_RUNNING)
		return state < 0 ? -1 : 0;
	buffer_printf(
		remarks,
		"The sandbox had stopped. It has booted from its disk, without its processes.\n");
	return sandbox_resume(sandbox, e) ?: shell_start_services(&sandbox->record, e);
}

struct listing {
	struct buffer *remarks;
	size_t count;
};

static void on_change(void *context, enum change change, const char *path, const char *saved_as)
{
	struct listing *listing = context;

	if (!listing->count++)
		buffer_printf(listing->remarks, "In the user's folder:\n");
	if (listing->count <= CHANGES_LISTED_MAX)
		buffer_printf(listing->remarks, "%s %s%s%s\n", change_name(change), path,
			      saved_as ? ", saved as " : "", saved_as ?: "");
}

int desk_sync(struct desk *desk, struct buffer *remarks, struct err *e)
{
	struct listing listing = { remarks };
	const struct homecoming how = {
		-1, SYNC_PATIENCE_NS, { on_change, &listing }, .lets_run = true
	};

	if (!desk->workspace.path || desk->workspace.is_read_only || !desk->sandbox.record.json)
		return 0;

	const int result = workspace_return(&desk->workspace, &desk->sandbox.record, &how, e);
	if (listing.count > CHANGES_LISTED_MAX)
		buffer_printf(remarks, "and %zu more\n", listing.count - CHANGES_LISTED_MAX);
	return result;
}

/* Or else a free one; or DESK_SNAPSHOTS_MAX. */
static size_t find_slot(const struct desk *desk, const char *name)
{
	size_t i = 0;

	while (i < DESK_SNAPSHOTS_MAX && desk->snapshots[i].name &&
	       strcmp(desk->snapshots[i].name, name) != 0)
		i++;
	return i;
}

static int replace_by_copy(struct sandbox *old, struct sandbox *source, bool is_snapshot,
			   struct err *e)
{
	struct sandbox copy = SANDBOX_INIT;
	const int result = sandbox_copy(&copy, source,
					&(struct copy_spec){ .is_snapshot = is_snapshot }, e);

	discard(result < 0 ? &copy : old);
	if (result == 0)
		*old = copy;
	return result;
}

int desk_snapshot(struct desk *desk, const char *name, struct err *e)
{
	const size_t i = find_slot(desk, name);

	if (i == DESK_SNAPSHOTS_MAX)
		return fail(e, "there are %d snapshots; give the name of one to replace",
			    DESK_SNAPSHOTS_MAX);
	if (!desk->snapshots[i].name)
		desk->snapshots[i].sandbox = (struct sandbox)SANDBOX_INIT;
	if (replace_by_copy(&desk->snapshots[i].sandbox, &desk->sandbox, true, e) < 0)
		return -1;
	desk->snapshots[i].name = desk->snapshots[i].name ?: xstrdup(name);
	return 0;
}

int desk_roll_back(struct desk *desk, const char *name, struct err *e)
{
	const size_t i = find_slot(desk, name);

	if (i == DESK_SNAPSHOTS_MAX || !desk->snapshots[i].name)
		return fail(e, "there is no snapshot '%s'; take one first", name);
	return replace_by_copy(&desk->sandbox, &desk->snapshots[i].sandbox, false, e);
}

int desk_leave(struct desk *desk, struct err *e)
{
	scoped_buffer remarks = { 0 };
	const int result = desk_sync(desk, &remarks, e);

	if (result < 0)
		workspace_keep_sandbox(&desk->sandbox, e);
	else
		discard(&desk->sandbox);
	for (size_t i = 0; i < DESK_SNAPSHOTS_MAX && desk->snapshots[i].name; i++)
		discard(&desk->snapshots[i].sandbox);
	return result;
}
