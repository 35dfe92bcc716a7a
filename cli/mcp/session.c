#include "cli/mcp/session.h"

#include <stdio.h>

#include "sandbox/image/built_in_templates.h"
#include "sandbox/workspace/review.h"
#include "sandbox/workspace/rollback.h"
#include "sandbox/workspace/upload.h"
#include "service/core/shell.h"

#define CHANGES_LISTED_MAX 50
#define SYNC_TIMEOUT_NS (600 * NS_PER_S)

static void on_building(void *context, const char *title)
{
	(void)fprintf(stderr, "wick: booting %s and saving it, once\n", title);
}

static const struct progress progress = { .building = on_building, .output_fd = STDERR_FILENO };

static int build(const struct template_spec *spec, struct err *e)
{
	(void)fprintf(stderr, "wick: building '%s', which takes some minutes, once\n", spec->name);
	return template_build(spec, &progress, e);
}

bool desk_has_interpreter(const struct desk *desk)
{
	return strcmp(desk->spec.template ?: "", TEMPLATE_INTERPRETER) == 0;
}

static void discard(struct sandbox *sandbox)
{
	struct err ignored; /* the lease's end removes it too */

	if (sandbox->record.json)
		(void)!sandbox_remove(sandbox, &ignored);
	sandbox_close(sandbox);
	*sandbox = (struct sandbox)SANDBOX_INIT;
}

static void list(const struct changes *changes, struct buffer *remarks)
{
	if (changes_count(changes) || changes->notice)
		buffer_printf(remarks, "Synced with the user's folder:\n");
	changes_describe(changes, "", CHANGES_LISTED_MAX, remarks);
}

static int send_workspace(struct desk *desk, struct buffer *remarks, struct err *e)
{
	struct record *record = &desk->sandbox.record;
	json_auto_t *defaults = json_incref(json_object_get(record->json, "settings"));
	const struct sync_options how = { .signal_fd = -1, .timeout_ns = SYNC_TIMEOUT_NS };
	scoped_changes not_sent = { 0 };

	if (upload_send(&desk->workspace, record, text_or_null_at(defaults, "user"), &not_sent, e) <
		    0 ||
	    workspace_sync_disk(record, &how, e) < 0 ||
	    workspace_save(&desk->workspace, record, e) < 0)
		return -1;
	list(&not_sent, remarks);
	if (workspace_writes_back(&desk->workspace))
		record_set_flag(record, RECORD_UNRETURNED);
	return 0;
}

static int create(struct desk *desk, struct buffer *remarks, struct err *e)
{
	const char *template = desk->spec.template;

	/* If we are killed, this lets `wick sync` bring the last changes back. */
	if (workspace_writes_back(&desk->workspace) && !desk->spec.workspace)
		desk->spec.workspace = workspace_describe(&desk->workspace, e);
	upload_prepare(&desk->workspace, &desk->spec, desk->spec.defaults.user);
	if ((template && template_is_built_in(template) &&
	     template_provide_built_in(template, NULL, build, e) < 0) ||
	    sandbox_create(&desk->sandbox, &desk->spec, &progress, e) < 0)
		return -1;
	return desk->workspace.path ? send_workspace(desk, remarks, e) : 0;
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

int desk_sync(struct desk *desk, struct buffer *remarks, struct err *e)
{
	scoped_changes changes = { 0 };
	const struct sync_options how = { .signal_fd = -1,
					  .timeout_ns = SYNC_TIMEOUT_NS,
					  .changes = &changes,
					  .lets_run = true };

	if (!desk->workspace.path || !desk->sandbox.record.json)
		return 0;

	const int result = workspace_sync(&desk->workspace, &desk->sandbox.record, &how, e);
	for (size_t i = 0; i < DESK_SNAPSHOTS_MAX && desk->snapshots[i].name; i++)
		rollback_note_sent(desk->snapshots[i].sent, &changes);
	list(&changes, remarks);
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

/* Takes @copy, which replaces @old unless @result is a failure. */
static int replace(struct sandbox *old, struct sandbox *copy, int result)
{
	discard(result < 0 ? copy : old);
	if (result == 0)
		*old = *copy;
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

	struct sandbox copy = SANDBOX_INIT;
	const int result = sandbox_copy(&copy, &desk->sandbox,
					&(struct copy_spec){ .is_snapshot = true }, e);
	if (replace(&desk->snapshots[i].sandbox, &copy, result) < 0)
		return -1;
	json_decref(desk->snapshots[i].sent);
	desk->snapshots[i].sent = json_object();
	desk->snapshots[i].name = desk->snapshots[i].name ?: xstrdup(name);
	return 0;
}

int desk_roll_back(struct desk *desk, const char *name, struct err *e)
{
	const size_t i = find_slot(desk, name);

	if (i == DESK_SNAPSHOTS_MAX || !desk->snapshots[i].name)
		return fail(e, "there is no snapshot '%s'; take one first", name);

	struct sandbox copy = SANDBOX_INIT;
	int result = sandbox_copy(&copy, &desk->snapshots[i].sandbox, &(struct copy_spec){ 0 }, e);
	if (result == 0 && workspace_writes_back(&desk->workspace))
		result = rollback_workspace(&desk->workspace, &desk->sandbox.record, &copy.record,
					    desk->snapshots[i].sent, e);
	return replace(&desk->sandbox, &copy, result);
}

int desk_leave(struct desk *desk, struct err *e)
{
	scoped_buffer remarks = { 0 };
	const int result = workspace_writes_back(&desk->workspace) ? desk_sync(desk, &remarks, e) :
								     0;

	if (result < 0)
		stored_workspace_keep_sandbox(&desk->sandbox, e);
	else
		discard(&desk->sandbox);
	for (size_t i = 0; i < DESK_SNAPSHOTS_MAX && desk->snapshots[i].name; i++)
		discard(&desk->snapshots[i].sandbox);
	return result;
}
