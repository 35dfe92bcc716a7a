#include "cli/mcp/session.h"

#include <unistd.h>

#include "cli/print.h"
#include "sandbox/template.h"

#define CHANGES_LISTED_MAX 50
#define SYNC_TIMEOUT_NS (600 * NS_PER_S)

static void on_building(void *context, const char *title)
{
	say("booting %s and saving it, once", title);
}

static const struct progress progress = { .building = on_building, .output_fd = STDERR_FILENO };

static void announce_build(const char *name)
{
	say("building '%s', which takes some minutes, once", name);
}

/* Unlike sandbox_discard(), this also removes a sandbox that its keeper has kept meanwhile. */
static void remove_sandbox(struct sandbox **sandbox)
{
	struct err ignored; /* the lease's end removes it too */

	if (*sandbox)
		(void)!sandbox_remove(*sandbox, &ignored);
	sandbox_close(sandbox);
}

static struct sync_options sync_options(struct changes *changes)
{
	return (struct sync_options){ .signal_fd = -1,
				      .timeout_ns = SYNC_TIMEOUT_NS,
				      .changes = changes };
}

static void list_changes(const struct changes *changes, struct buffer *remarks)
{
	if (changes_count(changes) || changes->notice)
		buffer_printf(remarks, "Synced with the user's folder:\n");
	changes_describe(changes, "", CHANGES_LISTED_MAX, remarks);
}

static int create(struct mcp_session *session, struct buffer *remarks, struct err *e)
{
	const struct sandbox_spec *spec = &session->spec;
	scoped_changes not_sent = { 0 };
	const struct sync_options how = sync_options(&not_sent);

	if (spec->template && template_is_built_in(spec->template) &&
	    template_provide_built_in(spec->template, NULL, announce_build, &progress, e) < 0)
		return -1;
	session->sandbox = sandbox_create(spec, &progress, e);
	if (!session->sandbox || sandbox_start(session->sandbox, e) < 0)
		return -1;
	if (spec->workspace && workspace_upload(spec->workspace, session->sandbox, &how, e) < 0)
		return -1;
	list_changes(&not_sent, remarks);
	return 0;
}

int mcp_session_prepare(struct mcp_session *session, struct buffer *remarks, struct err *e)
{
	if (!session->sandbox && create(session, remarks, e) < 0) {
		remove_sandbox(&session->sandbox);
		return -1;
	}

	const int state = sandbox_state(session->sandbox, e);
	if (state < 0 || state == SANDBOX_RUNNING)
		return state < 0 ? -1 : 0;
	buffer_printf(
		remarks,
		"The sandbox had stopped. It has booted from its disk, without its processes.\n");
	if (sandbox_resume(session->sandbox, e) < 0)
		return -1;
	return sandbox_start_services(session->sandbox, e);
}

int mcp_session_sync(struct mcp_session *session, struct buffer *remarks, struct err *e)
{
	scoped_changes changes = { 0 };
	const struct sync_options how = sync_options(&changes);

	if (!session->spec.workspace || !session->sandbox)
		return 0;

	const int result = workspace_sync(session->spec.workspace, session->sandbox, &how, e);
	for (size_t i = 0; i < session->snapshot_count; i++)
		changes_collect_sent(&changes, session->snapshots[i].sent);
	list_changes(&changes, remarks);
	return result;
}

static struct mcp_snapshot *find_snapshot(struct mcp_session *session, const char *name)
{
	for (size_t i = 0; i < session->snapshot_count; i++) {
		if (strcmp(session->snapshots[i].name, name) == 0)
			return &session->snapshots[i];
	}
	return NULL;
}

int mcp_session_snapshot(struct mcp_session *session, const char *name, struct err *e)
{
	struct mcp_snapshot *snapshot = find_snapshot(session, name);

	if (!snapshot && session->snapshot_count == MCP_SNAPSHOTS_MAX)
		return fail(e, "there are %d snapshots; give the name of one to replace",
			    MCP_SNAPSHOTS_MAX);

	struct sandbox *copy = sandbox_copy(session->sandbox,
					    &(struct copy_spec){ .is_snapshot = true }, e);
	if (!copy)
		return -1;
	if (!snapshot) {
		snapshot = &session->snapshots[session->snapshot_count++];
		*snapshot = (struct mcp_snapshot){ .name = xstrdup(name), .sent = json_object() };
	}
	remove_sandbox(&snapshot->sandbox);
	snapshot->sandbox = copy;
	json_object_clear(snapshot->sent);
	return 0;
}

int mcp_session_roll_back(struct mcp_session *session, const char *name, struct err *e)
{
	const struct mcp_snapshot *snapshot = find_snapshot(session, name);
	struct workspace *workspace = session->spec.workspace;

	if (!snapshot)
		return fail(e, "there is no snapshot '%s'; take one first", name);

	struct sandbox *fork = sandbox_copy(snapshot->sandbox, &(struct copy_spec){ 0 }, e);
	if (!fork || sandbox_start(fork, e) < 0 ||
	    (workspace_writes_back(workspace) &&
	     workspace_roll_back(workspace, session->sandbox, fork, snapshot->sent, e) < 0)) {
		remove_sandbox(&fork);
		return -1;
	}
	remove_sandbox(&session->sandbox);
	session->sandbox = fork;
	return 0;
}

int mcp_session_end(struct mcp_session *session, struct err *e)
{
	const bool writes_back = workspace_writes_back(session->spec.workspace);
	scoped_buffer remarks = { 0 };
	const int result = writes_back ? mcp_session_sync(session, &remarks, e) : 0;

	if (result < 0) {
		const struct err cause = *e;

		if (workspace_rescue(session->sandbox, e))
			say("%s", cause.text);
	} else {
		remove_sandbox(&session->sandbox);
	}
	for (size_t i = 0; i < session->snapshot_count; i++)
		remove_sandbox(&session->snapshots[i].sandbox);
	return result;
}
