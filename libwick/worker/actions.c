/* What a worker does for each of libwick's calls. A worker lives for one request. */
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/net/unix_socket.h"
#include "libwick/protocol.h"
#include "libwick/wick.h"
#include "libwick/worker/fork_server.h"
#include "proto/network_rule.h"
#include "sandbox/template.h"
#include "sandbox/workspace.h"

#define SOCKET (WORKER_FIRST_FD + REQUEST_SOCKET)
#define REQUEST_MAX (64 * MiB)
#define REFILL_DELAY_US 5000 /* on a busy host, the claimed sandbox's first command goes first */

_Static_assert((int)WICK_REMOVED == SANDBOX_REMOVED, "the library's states are the store's");

static struct buffer request;
static struct err bad_number; /* the first that request_number() has met */
static struct sandbox_spec spec;
static struct sandbox *given, *made;
static struct reply reply;

/* A pool's workers share the file, and so its offset. */
static int read_request(struct err *e)
{
	const int fd = WORKER_FIRST_FD + REQUEST_FILE;
	const off_t size = lseek(fd, 0, SEEK_END);

	if (size < 0 || (uint64_t)size > REQUEST_MAX ||
	    pread_all(fd, buffer_reserve(&request, size + 1), size, 0) < 0)
		return fail(e, "the call's arguments are over %" PRIu64 " MiB; give fewer",
			    REQUEST_MAX / MiB);
	request.len = size;
	request.bytes[size] = '\0';
	return 0;
}

/* Every value of @key, and then NULL. The list lasts as long as the worker. */
static char **request_list(const char *key)
{
	const size_t key_len = strlen(key);
	struct buffer list = { 0 };

	for (size_t at = 0; at < request.len; at += strlen((char *)request.bytes + at) + 1) {
		char *entry = (char *)request.bytes + at;

		if (strncmp(entry, key, key_len) == 0 && entry[key_len] == '=')
			buffer_append_pointer(&list, entry + key_len + 1);
	}
	buffer_append_pointer(&list, NULL);
	return (char **)list.bytes;
}

static const char *request_text(const char *key)
{
	scoped_heap char **list = request_list(key);

	return list[0];
}

/* Gives 0 for a key that is absent. Call check_numbers() before using the result. */
static uint64_t request_number(const char *key, uint64_t min, uint64_t max)
{
	const char *text = request_text(key);
	uint64_t number = 0;

	if (text && (!parse_u64(text, strlen(text), max, &number) || number < min) &&
	    !bad_number.code)
		(void)fail_as(&bad_number, ERR_INVALID,
			      "%s is %s; give a number from %" PRIu64 " to %" PRIu64, key, text,
			      min, max);
	return number;
}

static uint64_t request_choice(const struct setting *setting)
{
	const char *text = request_text(setting->key);
	uint64_t number = 0;

	if (text && !bad_number.code)
		(void)!setting_parse_number(setting, text, &number, &bad_number);
	return number;
}

static int request_fd(const char *key)
{
	const uint64_t index = request_number(key, REQUEST_FILE + 1, REQUEST_FDS_MAX - 1);

	return index ? WORKER_FIRST_FD + (int)index : -1;
}

static int check_numbers(struct err *e)
{
	*e = bad_number;
	return bad_number.code ? -1 : 0;
}

static int import(struct err *e)
{
	return image_import(request_text("source"), spec.name, IMAGE_SIZE_MAX_MIB, e);
}

static int build(struct err *e)
{
	const struct progress progress = { .output_fd = request_fd("stdout") };
	const uint32_t timeout_s = request_number("timeout_s", 1, SANDBOX_SECONDS_MAX);
	const struct recipe recipe = {
		.setup = request_list("setup"),
		.start = request_text("start"),
		.ready = request_text("ready"),
		.timeout_s = timeout_s ?: TEMPLATE_TIMEOUT_S,
	};

	if (spec.template)
		return fail(e, "a template is built on an image; give no template_name");
	if (*spec.network.publish)
		return fail(e, "a template has no published port; leave those out");
	if (*spec.mounts.list)
		return fail(e, "a template has no mounts; give those to its sandboxes");
	if (check_numbers(e) < 0)
		return -1;
	return template_build(&spec, &recipe, &progress, e);
}

static int create(struct err *e)
{
	spec.mounts.excludes = request_list("exclude");
	spec.mounts.includes = request_list("include");
	if (!*spec.mounts.list && (*spec.mounts.excludes || *spec.mounts.includes))
		return fail(e, "excludes and includes are for live folders; give mounts too");
	made = sandbox_create(&spec, NULL, e);
	if (!made)
		return -1;
	return sandbox_start_warm(made, false, e);
}

static int create_for_pool(struct err *e)
{
	if (spec.name || spec.limits.lifetime_s || *spec.network.publish)
		return fail(e, "a pool's sandboxes have no name, lifetime or published port; leave "
			       "those out");
	spec.is_brief = true;
	usleep(REFILL_DELAY_US);
	return create(e);
}

static int find(struct err *e)
{
	made = sandbox_open(spec.name, e);
	return made ? 0 : -1;
}

static int fork_given(struct err *e)
{
	made = sandbox_copy(given, &(struct copy_spec){ .name = spec.name }, e);
	if (!made)
		return -1;
	return sandbox_start(made, e);
}

static int snapshot_given(struct err *e)
{
	made = sandbox_copy(given, &(struct copy_spec){ .name = spec.name, .is_snapshot = true },
			    e);
	return made ? 0 : -1;
}

static int inspect(struct err *e)
{
	reply.state = sandbox_state(given, e);
	return reply.state < 0 ? -1 : 0;
}

static int allow(struct err *e)
{
	return sandbox_change_rules(given, &spec.network, NULL, NULL, e);
}

static int publish(struct err *e)
{
	struct publication port;

	if (publication_parse(&port, spec.network.publish[0], e) < 0 ||
	    sandbox_publish(given, spec.network.publish, e) < 0)
		return -1;

	json_auto_t *network = sandbox_network(given);
	json_t *all = json_object_get(network, "publish");
	if (!port.outside.port &&
	    publication_parse(&port, text_in(all, json_array_size(all) - 1), e) < 0)
		return -1;
	reply.host_port = port.outside.port;
	return 0;
}

static int unpublish(struct err *e)
{
	return sandbox_unpublish(given, request_list("host_port"), e);
}

static int exec(struct err *e)
{
	const uint64_t timeout_max_ms = SANDBOX_SECONDS_MAX * UINT64_C(1000);
	const struct command_spec command = {
		.argv = request_list("argument"),
		.env = spec.defaults.env,
		.user = spec.defaults.user,
		.dir = spec.defaults.dir,
		.wants_terminal = request_number("terminal", 0, 1),
		.labels = spec.labels,
	};
	const struct exec_io io = {
		.fds = { request_fd("stdin"), request_fd("stdout"), request_fd("stderr") },
		.signal_fd = SOCKET,
		.timeout_ns = NS_PER_MS * request_number("timeout_ms", 1, timeout_max_ms),
		.output_max = request_number("max_output", 1, UINT64_MAX),
	};
	struct exec_result result;

	if (check_numbers(e) < 0 || sandbox_exec(given, &command, &io, &result, e) < 0)
		return -1;
	(void)snprintf(reply.reason, sizeof(reply.reason), "%s", exec_result_reason(&result));
	reply.exit_status = exec_result_status(&result);
	reply.duration_us = result.duration_ns / 1000;
	reply.peak_memory_bytes = result.peak_memory;
	return 0;
}

static int copy_in(struct err *e)
{
	return sandbox_copy_in(given, request_text("host_path"), request_text("guest_path"), SOCKET,
			       e);
}

/* The reply names what is withheld, in as many lines as fit. */
static int copy_out(struct err *e)
{
	scoped_changes withheld = { 0 };
	scoped_buffer lines = { 0 };

	if (sandbox_copy_out(given, request_text("guest_path"), request_text("host_path"), SOCKET,
			     &withheld, e) < 0)
		return -1;
	changes_describe(&withheld, "", SIZE_MAX, &lines);
	if (lines.len)
		memcpy(reply.message, lines.bytes, min_u64(lines.len, sizeof(reply.message) - 1));
	return 0;
}

/* Each function returns 1 if a sandbox has booted from its disk. */
static const struct action {
	const char *name;
	int (*run)(struct err *e);
	const char *required_keys[2];
	int (*change)(struct sandbox *sandbox, struct err *e); /* in place of run() */
} actions[] = {
	{ "exec", exec },
	{ "warm", create_for_pool },
	{ "create", create },
	{ "find", find, { "name" } },
	{ "fork", fork_given },
	{ "snapshot", snapshot_given },
	{ "inspect", inspect },
	{ "allow", allow },
	{ "publish", publish, { "publish" } },
	{ "unpublish", unpublish, { "host_port" } },
	{ "copy-in", copy_in, { "host_path", "guest_path" } },
	{ "copy-out", copy_out, { "host_path", "guest_path" } },
	{ "import", import, { "source", "name" } },
	{ "build", build, { "name" } },
	{ "keep", .change = sandbox_keep },
	{ "pause", .change = sandbox_pause },
	{ "resume", .change = sandbox_resume },
	{ "remove", .change = sandbox_remove },
};

static int run(const struct action *action, struct err *e)
{
	const int cwd = request_fd("cwd"), dir = request_fd("sandbox");

	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		if (setting->kind == SETTING_CHOICE)
			setting_set_number(setting, &spec, request_choice(setting));
		else if (setting_is_number(setting))
			setting_set_number(setting, &spec,
					   request_number(setting->key, setting->min,
							  setting->max));
		else
			setting_set_strings(setting, &spec, request_list(setting->key));
	}
	if (check_numbers(e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(action->required_keys); i++) {
		if (action->required_keys[i] && !request_text(action->required_keys[i]))
			return fail(e, "%s is NULL; give one", action->required_keys[i]);
	}
	if (dir >= 0) {
		given = sandbox_open_dir(dir, e);
		if (!given)
			return -1;
	}
	if (cwd >= 0 && fchdir(cwd) < 0)
		return fail_errno(e, "enter the program's working folder");
	return action->run ? action->run(e) : action->change(given, e);
}

static int dispatch(struct err *e)
{
	if (read_request(e) < 0)
		return -1;

	const char *name = request_text("action") ?: "";
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(name, actions[i].name) == 0)
			return run(&actions[i], e);
	}
	return fail(e, "this wick-keeper cannot '%s'; upgrade it to the library's release", name);
}

void worker_run_action(void)
{
	int fds[REPLY_FDS_MAX] = { -1, -1 };
	struct err e;
	const int result = dispatch(&e);

	reply.has_booted = result > 0;
	if (result < 0) {
		reply = (struct reply){ .has_failed = true, .error_code = e.errnum };
		text_sanitize(e.text, strlen(e.text));
		memcpy(reply.message, e.text, strlen(e.text));
		sandbox_close(&made);
	}
	if (made) {
		(void)snprintf(reply.id, sizeof(reply.id), "%s", sandbox_id(made));
		fds[REPLY_DIR] = sandbox_dir(made);
		fds[REPLY_LEASE] = sandbox_lease(made);
	}
	sandbox_close(&given); /* so that it can be removed once the program closes it */

	const size_t len = offsetof(struct reply, message) + strlen(reply.message);
	TEMP_FAILURE_RETRY(unix_send(SOCKET, &reply, len, fds,
				     (fds[REPLY_DIR] >= 0) + (fds[REPLY_LEASE] >= 0)));
}
