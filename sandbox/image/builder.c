#include "sandbox/image/builder.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/command.h"
#include "sandbox/exec/internal_commands.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"

#define CHECK_PERIOD_NS (5 * NS_PER_S)

struct builder *builder_open(struct sandbox *sandbox, const struct build_options *options)
{
	scoped_record_copy shared = sandbox_record(sandbox);
	struct builder *builder = xzalloc(sizeof(*builder));

	*builder = (struct builder){ .sandbox = sandbox, .record = shared, .options = *options };
	builder->record.json = json_deep_copy(shared.json);
	builder->settings = json_object_get(builder->record.json, "settings");
	builder->env_size = json_dumpb(builder->settings, NULL, 0, 0);
	return builder;
}

void builder_close(struct builder **builder)
{
	if (*builder)
		record_copy_free(&(*builder)->record);
	free(*builder);
	*builder = NULL;
}

static int check_progress(const struct builder *builder, struct err *e)
{
	return builder->options.check ? builder->options.check(builder->options.context, e) : 0;
}

static int await_end(const struct builder *builder, struct exec_session *session, struct err *e)
{
	for (uint64_t next_check = 0; !exec_is_over(session);) {
		if (monotonic_ns() >= next_check) {
			if (check_progress(builder, e) < 0)
				return -1;
			next_check = monotonic_ns() + CHECK_PERIOD_NS;
		}
		if (exec_wait(session, next_check, e) < 0)
			return -1;
	}

	const struct exec_result *result = &session->result;
	if (session->is_attachment && session->agent.has_exited && !exec_job(session).pid)
		return session_check_success(session, e); /* it could not be started */
	if (result->how == EXEC_TIMED_OUT)
		return fail_as(e, ERR_TIMED_OUT, "it took over %u s", builder->options.timeout_s);
	if (result->how == EXEC_EXITED)
		return result->code ? fail_as(e, ERR_GUEST, "it exited with %d", result->code) : 0;
	(void)fail_as(e, ERR_GUEST, "it was ended by signal %d", result->code);
	e->errnum = result->limit == AGENT_MEMORY ? ENOMEM : 0;
	return -1;
}

int builder_exec(struct builder *builder, char *const *argv, const char *user, int input,
		 struct err *e)
{
	const struct build_options *options = &builder->options;
	const struct agent_attachment job = { .flags = ATTACHMENT_FOLLOWS | ATTACHMENT_ENDS_INPUT };
	const struct command_spec command = {
		.argv = argv,
		.user = user,
		.dir = options->is_login ? text_or_null_at(builder->settings, "workdir") : NULL,
		.is_login = options->is_login,
		.job = options->is_login ? &job : NULL,
		.labels = options->labels,
		.skips_audit = !options->is_login,
	};
	const struct exec_io io = {
		.fds = { input, options->output_fd, options->output_fd },
		.signal_fd = -1,
		.timeout_ns = options->timeout_s * NS_PER_S,
		.on_output = options->on_output,
		.context = options->context,
	};
	scoped_exec *session = command_open(&builder->record, &command, NULL, &io, e);

	return session ? await_end(builder, session, e) : -1;
}

int builder_start_services(struct builder *builder, struct err *e)
{
	char *start = (char *)text_or_null_at(builder->settings, "start");
	char *ready = (char *)text_or_null_at(builder->settings, "ready") ?: "true";
	char *const argv[] = { "/bin/sh", "-c", (char *)services_start_script, start, ready, NULL };

	if (builder->options.is_login)
		return services_start(&builder->record, e);
	if (start && builder_exec(builder, argv, NULL, -1, e) < 0)
		return wrap(e, "start '%.200s'", start);
	return 0;
}

int builder_warm_up(const struct record *record, bool is_login, struct err *e)
{
	const struct command_spec given = { .argv = (char *[]){ "sh", "-c", "true", NULL },
					    .skips_audit = true };
	const struct exec_io io = { .fds = { -1, -1, -1 },
				    .signal_fd = -1,
				    .timeout_ns = TEMPLATE_TIMEOUT_S * NS_PER_S };
	scoped_command command = { 0 };

	if (is_login)
		return services_warm_shell(record, e);
	if (command_resolve(&command, &given, NULL, record->id, e) < 0)
		return -1;

	/* Its result does not matter, since an image need not have a shell. */
	scoped_exec *session = session_open(record, &command.spec, NULL, &io, NULL, e);
	return session ? session_run(session, e) : -1;
}

/* The trial has no network, so what a start command has left running cannot act twice. */
int builder_record_working_set(const struct record *saved, bool is_login, int dir, struct err *e)
{
	scoped(sandbox_discard) struct sandbox *trial = sandbox_new();
	struct record *record = &trial->record;

	*record = *saved;
	record->json = json_pack("{sO*}", "settings", json_object_get(saved->json, "settings"));
	record->state = RECORD_PAUSED;
	strcpy(record->id, AUDIT_BUILD_ID);
	if (sandbox_make_dir(trial, e) < 0 || record_link_files(saved, trial->dir, e) < 0)
		return -1;

	scoped_fd file = openat(dir, RECORD_WORKING_SET, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
				0600);
	if (file < 0)
		return fail_errno(e, "create a file in the store");
	if (record_save(record, IN_CACHE, e) < 0 || keeper_start(record, KEEPER_TRIAL, e) < 0 ||
	    builder_warm_up(record, is_login, e) < 0)
		return -1;
	return keeper_require(record, KEEPER_SAVE_WORKING_SET, file, e);
}

/* Returns a command for /bin/sh that runs @script as a RUN step would. */
static json_t *in_login_shell(const char *script)
{
	scoped_buffer text = { 0 };

	for (char *const *word = SHELL_ARGV(script); *word; word++) {
		buffer_printf(&text, "%s'", text.len ? " " : "exec ");
		for (const char *at = *word; *at; at++)
			buffer_append(&text, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
		buffer_append_u8(&text, '\'');
	}
	return json_stringn((char *)text.bytes, text.len);
}

static int complete_snapshot(struct builder *builder, struct sandbox *snapshot, struct err *e)
{
	json_object_set(snapshot->record.json, "settings", builder->settings);
	json_decref(snapshot->settings);
	snapshot->settings = json_incref(builder->settings);
	if (record_save(&snapshot->record, IN_CACHE, e) < 0 ||
	    sandbox_remove(builder->sandbox, e) < 0)
		return -1;
	if (builder_record_working_set(&snapshot->record, builder->options.is_login, snapshot->dir,
				       e) < 0)
		return wrap(e, "try a clone of the template");
	return 0;
}

struct sandbox *builder_finish(struct builder *builder, const char *name, const char *start,
			       const char *ready, struct err *e)
{
	const struct copy_spec spec = { .name = name, .is_snapshot = true };

	if (start || ready) {
		json_object_set_new(builder->settings, "start", in_login_shell(start ?: "true"));
		json_object_set_new(builder->settings, "ready", in_login_shell(ready ?: "true"));
	}
	if (builder_start_services(builder, e) < 0 ||
	    builder_warm_up(&builder->record, builder->options.is_login, e) < 0 ||
	    check_progress(builder, e) < 0)
		return NULL;

	struct sandbox *snapshot = sandbox_copy(builder->sandbox, &spec, e);
	if (snapshot && complete_snapshot(builder, snapshot, e) < 0)
		sandbox_discard(&snapshot);
	return snapshot;
}
