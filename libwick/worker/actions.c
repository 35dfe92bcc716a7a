#include "libwick/worker/actions.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/unix_socket.h"
#include "libwick/wick.h"
#include "proto/rule.h"
#include "sandbox/template.h"
#include "sandbox/workspace/changes.h"

#define SOCKET (WORKER_FIRST_FD + JOB_SOCKET)
#define REFILL_DELAY_US 5000 /* on a busy host, the claimant's first command goes first */

_Static_assert((int)WICK_REMOVED == SANDBOX_REMOVED, "the library's states are the store's");

/* One call of the library. An action takes its arguments, and checks the request, before it acts.
 */
struct action {
	struct request request;
	struct sandbox_spec spec;
	struct sandbox *given, *made;
	struct job_reply reply;
};

static void take_spec(struct request *request, struct sandbox_spec *spec)
{
	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		if (setting_is_number(setting))
			setting_set_number(setting, spec,
					   request_number(request, setting->key, setting->min,
							  setting->max));
		else
			setting_set_strings(setting, spec, request_list(request, setting->key));
	}
}

static int import(struct action *action, struct err *e)
{
	const char *source = request_needed(&action->request, "source");
	const char *name = request_needed(&action->request, "name");

	if (request_check(&action->request, e) < 0)
		return -1;
	return image_import(source, name, IMAGE_SIZE_MAX_MIB, e);
}

static int build(struct action *action, struct err *e)
{
	struct request *request = &action->request;
	const struct progress progress = { .output_fd = request_fd(request, "stdout") };
	const struct recipe recipe = {
		.setup = request_list(request, "setup"),
		.start = request_text(request, "start"),
		.ready = request_text(request, "ready"),
		.timeout_s = request_number(request, "timeout_s", 1, SANDBOX_SECONDS_MAX) ?:
				     TEMPLATE_TIMEOUT_S,
	};

	action->spec.name = request_needed(request, "name");
	if (action->spec.template)
		return fail(e, "a template is built on an image; give no template_name");
	if (*action->spec.network.publish)
		return fail(e, "a template has no published port; leave those out");
	if (request_check(request, e) < 0)
		return -1;
	return template_build(&action->spec, &recipe, &progress, e);
}

static int create(struct action *action, struct err *e)
{
	action->made = sandbox_create(&action->spec, NULL, e);
	if (!action->made)
		return -1;
	return sandbox_start_warm(action->made, false, e);
}

static int create_for_pool(struct action *action, struct err *e)
{
	struct sandbox_spec *spec = &action->spec;

	if (spec->name || spec->limits.lifetime_s || *spec->network.publish)
		return fail(e, "a pool's sandboxes have no name, lifetime or published port; leave "
			       "those out");
	spec->is_brief = true;
	usleep(REFILL_DELAY_US);
	return create(action, e);
}

static int find(struct action *action, struct err *e)
{
	const char *id = request_needed(&action->request, "name");

	if (request_check(&action->request, e) < 0)
		return -1;
	action->made = sandbox_open(id, e);
	return action->made ? 0 : -1;
}

static int fork_given(struct action *action, struct err *e)
{
	const struct copy_spec spec = { .name = action->spec.name };

	action->made = sandbox_copy(action->given, &spec, e);
	if (!action->made)
		return -1;
	return sandbox_start(action->made, e);
}

static int snapshot_given(struct action *action, struct err *e)
{
	const struct copy_spec spec = { .name = action->spec.name, .is_snapshot = true };

	action->made = sandbox_copy(action->given, &spec, e);
	return action->made ? 0 : -1;
}

static int inspect(struct action *action, struct err *e)
{
	action->reply.state = sandbox_state(action->given, e);
	return action->reply.state < 0 ? -1 : 0;
}

static int allow(struct action *action, struct err *e)
{
	return sandbox_change_rules(action->given, &action->spec.network, NULL, NULL, e);
}

static int publish(struct action *action, struct err *e)
{
	char *ports[] = { (char *)request_needed(&action->request, "publish"), NULL };
	struct publication made;

	if (request_check(&action->request, e) < 0 || publication_parse(&made, ports[0], e) < 0 ||
	    sandbox_publish(action->given, ports, e) < 0)
		return -1;

	json_auto_t *network = sandbox_network(action->given);
	json_t *all = json_object_get(network, "publish");
	if (!made.outside.port &&
	    publication_parse(&made, text_in(all, json_array_size(all) - 1), e) < 0)
		return -1;
	action->reply.host_port = made.outside.port;
	return 0;
}

static int unpublish(struct action *action, struct err *e)
{
	char *ports[] = { (char *)request_needed(&action->request, "host_port"), NULL };

	if (request_check(&action->request, e) < 0)
		return -1;
	return sandbox_unpublish(action->given, ports, e);
}

static int exec(struct action *action, struct err *e)
{
	struct request *request = &action->request;
	struct job_reply *reply = &action->reply;
	const struct command_spec command = {
		.argv = request_list(request, "argument"),
		.env = action->spec.defaults.env,
		.user = action->spec.defaults.user,
		.dir = action->spec.defaults.dir,
		.wants_terminal = request_number(request, "terminal", 0, 1),
		.labels = action->spec.labels,
	};
	const struct exec_io io = {
		.fds = { request_fd(request, "stdin"), request_fd(request, "stdout"),
			 request_fd(request, "stderr") },
		.signal_fd = SOCKET,
		.timeout_ns = NS_PER_MS * request_number(request, "timeout_ms", 1,
							 SANDBOX_SECONDS_MAX * UINT64_C(1000)),
		.output_max = request_number(request, "max_output", 1, UINT64_MAX),
	};
	struct exec_result result;

	if (request_check(request, e) < 0 ||
	    sandbox_exec(action->given, &command, &io, &result, e) < 0)
		return -1;
	(void)snprintf(reply->reason, sizeof(reply->reason), "%s", exec_result_reason(&result));
	reply->exit_status = exec_result_status(&result);
	reply->duration_us = result.duration_ns / 1000;
	reply->peak_memory_bytes = result.peak_memory;
	return 0;
}

static int copy_in(struct action *action, struct err *e)
{
	const char *from = request_needed(&action->request, "host_path");
	const char *to = request_needed(&action->request, "guest_path");

	if (request_check(&action->request, e) < 0)
		return -1;
	return sandbox_copy_in(action->given, from, to, SOCKET, e);
}

/* The reply names what is withheld, in as many lines as fit. */
static int copy_out(struct action *action, struct err *e)
{
	const char *to = request_needed(&action->request, "host_path");
	const char *from = request_needed(&action->request, "guest_path");
	scoped_changes withheld = { 0 };
	scoped_buffer lines = { 0 };

	if (request_check(&action->request, e) < 0 ||
	    sandbox_copy_out(action->given, from, to, SOCKET, &withheld, e) < 0)
		return -1;
	changes_describe(&withheld, "", SIZE_MAX, &lines);
	if (lines.len)
		memcpy(action->reply.message, lines.bytes,
		       min_u64(lines.len, sizeof(action->reply.message) - 1));
	return 0;
}

/* Each returns 1 if a sandbox has booted from its disk. */
static const struct {
	const char *name;
	int (*run)(struct action *action, struct err *e);
	int (*change)(struct sandbox *given, struct err *e);
} actions[] = {
	{ "exec", exec },
	{ "warm", create_for_pool },
	{ "create", create },
	{ "find", find },
	{ "fork", fork_given },
	{ "snapshot", snapshot_given },
	{ "inspect", inspect },
	{ "allow", allow },
	{ "publish", publish },
	{ "unpublish", unpublish },
	{ "copy-in", copy_in },
	{ "copy-out", copy_out },
	{ "import", import },
	{ "build", build },
	{ "keep", .change = sandbox_keep },
	{ "pause", .change = sandbox_pause },
	{ "resume", .change = sandbox_resume },
	{ "remove", .change = sandbox_remove },
};

static int run(struct action *action, struct err *e)
{
	const char *name = request_needed(&action->request, "action");
	const int cwd = request_fd(&action->request, "cwd");
	const int dir = request_fd(&action->request, "sandbox");

	take_spec(&action->request, &action->spec);
	if (request_check(&action->request, e) < 0)
		return -1;
	if (dir >= 0) {
		action->given = sandbox_open_dir(dir, e);
		if (!action->given)
			return -1;
	}
	if (cwd >= 0 && fchdir(cwd) < 0)
		return fail_errno(e, "enter the program's working folder");
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(name, actions[i].name) == 0)
			return actions[i].run ? actions[i].run(action, e) :
						actions[i].change(action->given, e);
	}
	return fail(e, "this wick-keeper cannot '%s'; upgrade it to the library's release", name);
}

void actions_serve(void)
{
	static struct action action;
	struct job_reply *reply = &action.reply;
	int fds[REPLY_FDS_MAX] = { -1, -1 };
	struct err e;

	request_read(&action.request);

	const int result = run(&action, &e);
	reply->has_booted = result > 0;
	if (result < 0) {
		*reply = (struct job_reply){ .has_failed = true, .error_code = e.errnum };
		text_sanitize(e.text, strlen(e.text));
		memcpy(reply->message, e.text, strlen(e.text));
		sandbox_close(&action.made);
	}
	if (action.made) {
		(void)snprintf(reply->id, sizeof(reply->id), "%s", sandbox_id(action.made));
		fds[REPLY_DIR] = sandbox_dir(action.made);
		fds[REPLY_LEASE] = sandbox_lease(action.made);
	}
	sandbox_close(&action.given); /* so that it can be removed once the program closes it */
	TEMP_FAILURE_RETRY(unix_send(SOCKET, reply,
				     offsetof(struct job_reply, message) + strlen(reply->message),
				     fds, (fds[REPLY_DIR] >= 0) + (fds[REPLY_LEASE] >= 0)));
}
