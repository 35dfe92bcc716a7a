/*
 * Runs the steps that prepare a template, whoever builds it. The steps are those of a Dockerfile,
 * and their scripts need only sh, and for a copy tar and gzip.
 */
#include <unistd.h>

#include "base/json.h"
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"
#include "sandbox/image/snapshot.h"

#define CHECK_PERIOD_NS (5 * NS_PER_S)
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define VARIABLE_MAX (100 * KiB)
#define VARIABLE_OVERHEAD 64
#define ENV_MAX MiB

/* NAME [sudo] */
static const char add_user_script[] =
	"name=${1%%:*} id=1000 shell=/bin/sh\n"
	"case $name in *[!0-9]*) ;; *) exit ;; esac\n"
	"touch /etc/passwd /etc/group\n"
	"if [ \"$name\" != root ] && ! grep -q \"^$name:\" /etc/passwd; then\n"
	"	while grep -q \":$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n"
	"	[ ! -x /bin/bash ] || shell=/bin/bash\n"
	"	echo \"$name:x:$id:$id::/home/$name:$shell\" >>/etc/passwd\n"
	"	echo \"$name:x:$id:\" >>/etc/group\n"
	"	[ ! -f /etc/shadow ] || echo \"$name:*:19000:0:99999:7:::\" >>/etc/shadow\n"
	"	mkdir -p \"/home/$name\" && chown $id:$id \"/home/$name\"\n"
	"fi\n"
	"[ -z \"$2\" ] || { mkdir -p /etc/sudoers.d; echo \"$name ALL=(ALL) NOPASSWD: ALL\" "
	">/etc/sudoers.d/$name; }";

/* PATH OWNER */
static const char make_dir_script[] =
	"[ -d \"$1\" ] || { mkdir -p \"$1\" && chown \"${2:-0}\" \"$1\"; }";

/* SOURCE DESTINATION OWNER MODE: reads an archive of SOURCE, and copies it as Docker would. */
static const char copy_script[] =
	"work=$(mktemp -d) && trap 'rm -rf \"$work\"' EXIT && cat >\"$work/archive\"\n"
	"mkdir \"$work/files\" && tar -xf \"$work/archive\" -C \"$work/files\"\n"
	"case ${3:-0} in *:*) owner=$3 ;; *) owner=${3:-0}:$(id -g \"${3:-0}\" 2>/dev/null || echo "
	"0) ;; esac\n"
	"chown -hR \"$owner\" \"$work/files\"\n"
	"case $2 in ''|*/|.) into=1 ;; *) into= ;; esac\n"
	"source=$work/files/$1\n"
	/* Of a pattern, all beneath its fixed part. */
	"[ -e \"$source\" ] || [ -L \"$source\" ] || source=$(dirname \"${source%%[*?[{]*}x\")\n"
	"[ -z \"$4\" ] || chmod -R \"$4\" \"$source\"\n"
	"make() { [ -d \"$1\" ] || { make \"$(dirname \"$1\")\" && mkdir \"$1\" && chown "
	"\"$owner\" \"$1\"; }; }\n"
	"if [ -d \"$source\" ] && [ ! -L \"$source\" ]; then\n"
	"	make \"${2:-.}\" && find \"$source\" -mindepth 1 -maxdepth 1 -exec cp -a {} "
	"\"${2:-.}/\" \\;\n"
	"else\n"
	"	if [ -n \"$into\" ]; then make \"${2:-.}\"; else make \"$(dirname \"$2\")\"; fi\n"
	"	cp -a \"$source\" \"${2:-.}\"\n"
	"fi";

struct builder {
	struct sandbox *sandbox;
	struct record record; /* a copy with JSON of its own, whose settings the steps change */
	json_t *settings;     /* the record's */
	struct build_options options;
	size_t env_size;
};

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

/* @user NULL is the present one, and @input may be -1. */
static int run_command(struct builder *builder, char *const *argv, const char *user, int input,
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

	if (!session)
		return -1;
	return await_end(builder, session, e);
}

static int run_script(struct builder *builder, const char *script, const char *first,
		      const char *second, struct err *e)
{
	const char *argv[] = { "/bin/sh", "-ec", script, "-", first, second, NULL };

	return run_command(builder, (char *const *)argv, "root", -1, e);
}

static int run(struct builder *builder, const struct build_step *step, struct err *e)
{
	char *const *plain = (char *[]){ "/bin/sh", "-c", (char *)step->subject, NULL };

	return run_command(builder, builder->options.is_login ? SHELL_ARGV(step->subject) : plain,
			   step->user, -1, e);
}

static int copy(struct builder *builder, const struct build_step *step, struct err *e)
{
	const char *owner = step->user ?: text_at(builder->settings, "user");
	const char *argv[] = { "/bin/sh",   "-ec", copy_script, "-", step->subject,
			       step->value, owner, step->mode,	NULL };

	return run_command(builder, (char *const *)argv, "root", step->archive, e);
}

/* Appends @text, with $NAME and ${NAME} filled in, and a NUL. */
static void expand(struct buffer *to, const char *text, json_t *settings)
{
	while (*text && to->len <= VARIABLE_MAX) {
		const bool has_braces = strncmp(text, "${", 2) == 0;
		const char *name = text + 1 + has_braces;
		const size_t len = *text == '$' ? strspn(name, NAME_LETTERS) : 0;

		if (!len || (has_braces && name[len] != '}')) {
			text += strncmp(text, "\\$", 2) == 0;
			buffer_append_u8(to, *text++);
			continue;
		}
		buffer_printf(to, "%s", settings_getenv(settings, name, len));
		text = name + len + has_braces;
	}
	buffer_append_u8(to, '\0');
}

static int set_variable(struct builder *builder, const struct build_step *step, struct err *e)
{
	scoped_buffer text = { 0 };

	buffer_printf(&text, "%s=", step->subject);
	expand(&text, step->value, builder->settings);
	builder->env_size += text.len + VARIABLE_OVERHEAD;
	if (text.len - 1 > VARIABLE_MAX || builder->env_size > ENV_MAX)
		return fail(
			e, "the variable %.200s is over 100 KiB, or all are over 1 MiB; use a file",
			step->subject);

	const struct command_defaults defaults = { .env = (char *[]){ (char *)text.bytes, NULL } };
	return settings_add(builder->settings, &defaults, e);
}

static int set_user(struct builder *builder, const struct build_step *step, struct err *e)
{
	if (run_script(builder, add_user_script, step->subject, NULL, e) < 0)
		return -1;
	return settings_set(builder->settings, "user", step->subject, e);
}

static int set_workdir(struct builder *builder, const struct build_step *step, struct err *e)
{
	json_t *settings = builder->settings;
	scoped_heap char *joined = xasprintf("%s/%s", text_at(settings, "workdir"), step->subject);
	const char *path = *step->subject == '/' ? step->subject : joined;

	if (run_script(builder, make_dir_script, path, text_at(settings, "user"), e) < 0)
		return -1;
	return settings_set(settings, "workdir", path, e);
}

int builder_run(struct builder *builder, const struct build_step *step, struct err *e)
{
	static typeof(builder_run) *const runners[] = {
		[STEP_RUN] = run,	[STEP_COPY] = copy,	      [STEP_ENV] = set_variable,
		[STEP_USER] = set_user, [STEP_WORKDIR] = set_workdir,
	};

	return runners[step->kind](builder, step, e);
}

int builder_add_default_user(struct builder *builder, struct err *e)
{
	const struct command_defaults defaults = { .user = "user", .dir = "/home/user" };

	json_object_del(builder->settings, "workdir"); /* the image's folder may not exist */
	if (run_script(builder, add_user_script, defaults.user, "sudo", e) < 0)
		return wrap(e, "add the account 'user'");
	return settings_add(builder->settings, &defaults, e);
}

int builder_start_services(struct builder *builder, struct err *e)
{
	char *start = (char *)text_or_null_at(builder->settings, "start");
	char *ready = (char *)text_or_null_at(builder->settings, "ready") ?: "true";
	char *const argv[] = { "/bin/sh", "-c", (char *)command_start_script, start, ready, NULL };

	if (builder->options.is_login)
		return command_start_services(&builder->record, e);
	if (start && run_command(builder, argv, NULL, -1, e) < 0)
		return wrap(e, "start '%.200s'", start);
	return 0;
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
	/* A login may need the network, which the trial lacks. A working set only saves time. */
	if (snapshot_record_working_set(&snapshot->record, builder->options.is_login, snapshot->dir,
					e) < 0)
		unlinkat(snapshot->dir, RECORD_WORKING_SET, 0);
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
	    command_warm_up(&builder->record, builder->options.is_login, e) < 0 ||
	    check_progress(builder, e) < 0)
		return NULL;

	struct sandbox *snapshot = sandbox_copy(builder->sandbox, &spec, e);
	if (snapshot && complete_snapshot(builder, snapshot, e) < 0)
		sandbox_discard(&snapshot);
	return snapshot;
}
