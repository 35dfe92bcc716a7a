#include "service/core/template_builder.h"

#include <fnmatch.h>

#include "base/text.h"
#include "sandbox/image/builder.h"
#include "sandbox/image/default_templates.h"
#include "service/core/build_scripts.h"
#include "service/core/disk_usage.h"
#include "service/core/engine.h"
#include "service/core/network_policy.h"
#include "service/core/shell.h"
#include "service/core/warm_pool.h"

#define STEPS_MAX 1000
#define LOG_MAX (2 * MiB)
#define LINE_COST 64
#define ENV_MAX MiB
#define CHECK_PERIOD_NS (5 * NS_PER_S)
#define LINE_MAX_LEN 4096
#define SCRIPT_MAX (100 * KiB)
#define PIECE (64 * KiB)
#define IMAGE_BOOT_MIB 256
#define E2B_BASE_IMAGE "e2bdev/base"

struct build {
	struct service *service;
	char *id, *tenant, *label;
	json_t *request;
	struct vm_size size;
	struct source source; /* unless it is from an image */
	struct unassigned machine;
	json_t *settings; /* the machine's */
	struct budget budget;
	json_int_t line_count;
	size_t log_size, env_size;
	char step[sizeof("finalize")];
};

static void build_free(struct build *build)
{
	unassigned_discard(&build->machine);
	budget_end(&build->budget);
	source_free(&build->source);
	json_decref(build->request);
	free(build->id);
	free(build->tenant);
	free(build->label);
	free(build);
}

/* Stores each whole line, or all of @text if it @is_last, in one transaction. */
static void log_lines(struct build *build, struct buffer *text, bool is_last)
{
	struct err e;
	size_t at = 0;

	if (build->log_size > LOG_MAX) {
		text->len = 0;
		return;
	}

	struct database *db = build->service->db;
	const bool has_begun = db_begin(db, &e) == 0;
	int result = has_begun ? 0 : -1;
	for (size_t len; at < text->len && build->log_size <= LOG_MAX;
	     at += len + (at + len < text->len && text->bytes[at + len] == '\n')) {
		const size_t most = min_u64(text->len - at, LINE_MAX_LEN);
		const uint8_t *end = memchr(text->bytes + at, '\n', most);

		if (!end && most < LINE_MAX_LEN && !is_last)
			break;
		len = end ? (size_t)(end - text->bytes) - at : most;
		text_sanitize((char *)text->bytes + at, len);

		scoped_heap char *line = xasprintf("%.*s", (int)len, (char *)text->bytes + at);
		build->log_size += len + LINE_COST;
		if (result >= 0)
			result = db_exec(db, &e, "INSERT INTO build_lines VALUES (?, ?, ?, ?)",
					 "sIIs", build->id, build->line_count++, now_ms(),
					 build->log_size > LOG_MAX ?
						 "(the rest of the log is left out)" :
						 line);
	}
	buffer_consume(text, at);
	if (!has_begun || db_end(db, result, &e) < 0)
		log_failure("build", NULL, &e);
}

static int feed(struct talk *talk, int input, struct err *e)
{
	char piece[PIECE];

	while (!talk->link->input.ended && ring_room(&talk->link->input.ring) >= sizeof(piece)) {
		const ssize_t got = read(input, piece, sizeof(piece));

		if (got < 0)
			return fail_errno(e, "read the uploaded files");
		exec_write(talk->exec, piece, got);
		talk->link->input.ended = got == 0;
	}
	return 0;
}

static int check_progress(struct build *build, struct err *e)
{
	budget_set_storage(&build->budget, disk_usage_of_top_layer(&build->machine.sandbox.record));
	if (capacity_check_spending(build->service, build->tenant, e) < 0)
		return -1;
	return catalog_check_build(build->service->db, build->id, e);
}

/* A NULL @user is the build's present user. @input may be -1. */
static int run(struct build *build, char *const *argv, const char *user, int input, struct err *e)
{
	const struct job_request job = { .argv = argv,
					 .user = user,
					 .dir = text_or_null_at(build->settings, "workdir"),
					 .tap.flags = ATTACHMENT_FOLLOWS | ATTACHMENT_ENDS_INPUT,
					 .has_input = input >= 0 };
	scoped_talk talk = { .cancel = { -1 },
			     .deadline = monotonic_ns() + RECIPE_TIMEOUT_S * NS_PER_S };
	scoped_buffer output = { 0 };

	if (shell_start(&talk, &build->machine.sandbox.record, &job,
			(char *[]){ build->label, NULL }, e) < 0)
		return -1;
	for (uint64_t next_check = 0; !talk.is_over;) {
		if (monotonic_ns() >= next_check) {
			if (check_progress(build, e) < 0)
				return -1;
			next_check = monotonic_ns() + CHECK_PERIOD_NS;
		}
		if (feed(&talk, input, e) < 0 || talk_wait(&talk, next_check, e) < 0)
			return -1;
		if (exec_read(talk.exec, AGENT_STDOUT, &output, SIZE_MAX) +
			    exec_read(talk.exec, AGENT_STDERR, &output, SIZE_MAX) ||
		    talk.is_over)
			log_lines(build, &output, talk.is_over);
	}

	const struct agent_exited *exited = &talk.link->exited;
	if (exited->signal)
		return fail(e, "signal %u ended it%s", exited->signal,
			    exited->limit == AGENT_MEMORY ? "; raise memoryMB" : "");
	return exited->exit_code ? fail(e, "it exited with %u", exited->exit_code) : 0;
}

static char *argument(json_t *step, size_t index)
{
	return (char *)text_in(json_object_get(step, "args"), index);
}

static int run_script(struct build *build, const char *script, const char *first,
		      const char *second, struct err *e)
{
	return run(build,
		   (char *[]){ "/bin/sh", "-ec", (char *)script, "-", (char *)first, (char *)second,
			       NULL },
		   "root", -1, e);
}

static int do_run(struct build *build, json_t *step, struct err *e)
{
	return run(build, SHELL_ARGUMENTS(argument(step, 0)),
		   *argument(step, 1) ? argument(step, 1) : NULL, -1, e);
}

static int do_user(struct build *build, json_t *step, struct err *e)
{
	if (run_script(build, script_add_user, argument(step, 0), NULL, e) < 0)
		return -1;
	return settings_set(build->settings, "user", argument(step, 0), e);
}

static int do_workdir(struct build *build, json_t *step, struct err *e)
{
	const char *given = argument(step, 0);
	scoped_heap char *path =
		*given == '/' ? xstrdup(given) :
				xasprintf("%s/%s", text_at(build->settings, "workdir"), given);

	if (run_script(build, script_make_dir, path, text_at(build->settings, "user"), e) < 0)
		return -1;
	return settings_set(build->settings, "workdir", path, e);
}

/* A value may name earlier variables, as in "/opt/bin:$PATH". */
static int do_env(struct build *build, json_t *step, struct err *e)
{
	for (size_t i = 0; i + 1 < json_array_size(json_object_get(step, "args")); i += 2) {
		scoped_heap char *value = env_expand(argument(step, i + 1), build->settings);
		scoped_heap char *text = xasprintf("%s=%s", argument(step, i), value);

		build->env_size += strlen(text) + LINE_COST;
		if (strlen(text) > SCRIPT_MAX || build->env_size > ENV_MAX)
			return fail(e,
				    "the variable %.200s is over 100 KiB, or all are over 1 MiB; "
				    "use a file",
				    argument(step, i));
		if (settings_add(build->settings,
				 &(struct command_spec){ .env = (char *[]){ text, NULL } }, e) < 0)
			return -1;
	}
	return 0;
}

static int do_copy(struct build *build, json_t *step, struct err *e)
{
	char *owner = *argument(step, 2) ? argument(step, 2) :
					   (char *)text_at(build->settings, "user");
	char *const argv[] = {
		"/bin/sh",	   "-ec", (char *)script_copy, "-", argument(step, 0),
		argument(step, 1), owner, argument(step, 3),   NULL
	};
	scoped_fd uploads = uploads_open(build->tenant, e);
	scoped_fd archive = openat(uploads, text_at(step, "filesHash"), O_RDONLY | O_CLOEXEC);

	if (archive < 0)
		return fail(e, "its files have not been uploaded; build again");
	return run(build, argv, "root", archive, e);
}

static const struct step_kind {
	const char *type;
	int (*run)(struct build *build, json_t *step, struct err *e);
} *kind_of(json_t *step)
{
	static const struct step_kind kinds[] = { { "RUN", do_run },
						  { "COPY", do_copy },
						  { "ENV", do_env },
						  { "USER", do_user },
						  { "WORKDIR", do_workdir } };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strcasecmp(kinds[i].type, text_at(step, "type")) == 0)
			return &kinds[i];
	}
	return NULL;
}

/* A snapshot's memory has a fixed size and foreign processes, so only its disk is used. */
static int boot_from_snapshot(struct build *build, struct err *e)
{
	scoped_temporary_sandbox disk = SANDBOX_INIT;

	if (engine_snapshot(build->service, &disk, &build->source.snapshot.record, e) < 0 ||
	    sandbox_drop_memory(&disk, build->size, e) < 0)
		return -1;
	return engine_fork(build->service, &build->machine.sandbox, &disk.record, NULL, e);
}

static int start_machine(struct build *build, struct err *e)
{
	const char *template = build->source.id, *image = text_at(build->request, "fromImage");
	struct sandbox *sandbox = &build->machine.sandbox;
	struct vm_size own = { .cpus = 1, .memory_mib = IMAGE_BOOT_MIB };

	if (build->source.snapshot.record.dir >= 0)
		return boot_from_snapshot(build, e);
	if (template && pool_prepare(build->source.pool, RECIPE_TIMEOUT_S * NS_PER_S, &own, e) < 0)
		return -1;
	if (own.memory_mib > build->size.memory_mib &&
	    pools_make_room(build->service, &build->machine.reservation, build->tenant, own, e) < 0)
		return -1;
	return engine_create(build->service, sandbox, template, template ? NULL : image, own, e);
}

/* The store would keep a snapshot of an image for each size that is asked of it. */
static int resize_machine(struct build *build, struct err *e)
{
	struct sandbox *sandbox = &build->machine.sandbox;
	const struct vm_size size = sandbox->record.size;
	const bool has_services = json_object_get(json_object_get(sandbox->record.json, "settings"),
						  "start");

	if (build->source.snapshot.record.dir >= 0 ||
	    (size.cpus == build->size.cpus && size.memory_mib == build->size.memory_mib &&
	     !has_services))
		return 0;
	if (sandbox_pause(sandbox, e) < 0 || sandbox_drop_memory(sandbox, build->size, e) < 0 ||
	    engine_resume(&sandbox->record, NULL, e) < 0)
		return -1;
	return record_load(&sandbox->record, e);
}

static int prepare(struct build *build, struct err *e)
{
	struct sandbox *sandbox = &build->machine.sandbox;

	if (start_machine(build, e) < 0 || resize_machine(build, e) < 0 ||
	    network_policy_apply(build->service, sandbox, build->tenant, NULL, e) < 0)
		return -1;
	reservation_set(build->service, &build->machine.reservation, build->tenant, RESERVED_AWAKE,
			build->size);
	build->settings = json_object_get(sandbox->record.json, "settings");

	scoped_heap char *inherited = json_dumps(build->settings, 0);
	build->env_size = strlen(inherited);
	if (build->source.id)
		return 0;
	/* E2B's clients count on this account, whatever the image says. */
	json_object_del(build->settings, "workdir");
	if (run_script(build, script_add_user, "user", "sudo", e) < 0)
		return wrap(e, "add the account 'user'");
	return settings_add(build->settings,
			    &(struct command_spec){ .user = "user", .dir = "/home/user" }, e);
}

static int finish(struct build *build, struct err *e)
{
	const struct record *record = &build->machine.sandbox.record;
	const char *start = text_or_null_at(build->request, "startCmd"),
		   *ready = text_or_null_at(build->request, "readyCmd");
	json_auto_t *env = json_incref(build->source.env) ?: json_object();
	scoped_temporary_sandbox snapshot = SANDBOX_INIT;

	if (start || ready) {
		scoped_heap char *first = script_in_login_shell(start ?: "true"),
				 *probe = script_in_login_shell(ready ?: "true");

		json_object_update_new(build->settings,
				       json_pack("{ss ss}", "start", first, "ready", probe));
	}
	if (shell_start_services(record, e) < 0 || shell_warm_up(record, e) < 0 ||
	    check_progress(build, e) < 0 ||
	    engine_snapshot(build->service, &snapshot, record, e) < 0)
		return -1;
	json_object_set(snapshot.record.json, "settings", build->settings);
	engine_discard(&build->machine.sandbox);
	reservation_drop(&build->machine.reservation);
	return catalog_end_build(build->service, build->id, &snapshot, env, e);
}

static int run_steps(struct build *build, struct err *e)
{
	json_t *step;
	size_t i;

	if (prepare(build, e) < 0)
		return -1;
	json_array_foreach(json_object_get(build->request, "steps"), i, step) {
		scoped_buffer line = { 0 };

		(void)snprintf(build->step, sizeof(build->step), "%u", (uint16_t)(i + 1));
		buffer_printf(&line, "[%zu] %s %.200s", i + 1, kind_of(step)->type,
			      argument(step, 0));
		log_lines(build, &line, true);
		if (kind_of(step)->run(build, step, e) < 0)
			return wrap(e, "step %zu, %s %.200s", i + 1, kind_of(step)->type,
				    argument(step, 0));
	}
	(void)snprintf(build->step, sizeof(build->step), "finalize");
	return finish(build, e);
}

static void *run_build(void *context)
{
	struct build *build = context;
	struct err e;

	if (run_steps(build, &e) < 0) {
		unassigned_discard(&build->machine);
		catalog_fail_build(build->service, build->id, build->step, &e);
	}
	if (call_hook(build->service, push_tenant, build->tenant, &e) < 0)
		log_failure("build", NULL, &e); /* the next status request tries again */
	capacity_update_storage(build->service, build->tenant);
	build_free(build);
	return NULL;
}

bool files_hash_is_valid(const char *hash)
{
	return strlen(hash) == FILES_HASH_LEN && strspn(hash, "0123456789abcdef") == FILES_HASH_LEN;
}

static int check_request(json_t *request, struct err *e)
{
	json_t *step;
	size_t i;

	if (fields_check(request, e, { "fromImage", FIELD_STRING, BASE_NAME_MAX },
			 { "fromTemplate", FIELD_STRING, 512 },
			 { "fromImageRegistry", FIELD_UNSUPPORTED }, { "force", FIELD_BOOL },
			 { "startCmd", FIELD_STRING, SCRIPT_MAX / 4 },
			 { "readyCmd", FIELD_STRING, SCRIPT_MAX / 4 },
			 { "steps", FIELD_LIST, STEPS_MAX }) < 0)
		return -1;
	json_array_foreach(json_object_get(request, "steps"), i, step) {
		if (fields_check(step, e, { "type", FIELD_STRING, 64, true },
				 { "args", FIELD_STRINGS, 2048, true }, { "force", FIELD_BOOL },
				 { "forceUpload", FIELD_BOOL }, { "resolveSymlinks", FIELD_BOOL },
				 { "gzip", FIELD_BOOL },
				 { "filesHash", FIELD_STRING, FILES_HASH_LEN }) < 0)
			return -1;
		if (!kind_of(step))
			return fail_as(e, ERR_INVALID,
				       "Wick does not support the step '%s'; leave it out",
				       text_at(step, "type"));
		if (kind_of(step)->run == do_copy &&
		    !files_hash_is_valid(text_at(step, "filesHash")))
			return fail_as(e, ERR_INVALID,
				       "step %zu has no valid 'filesHash'; give its SHA-256",
				       i + 1);
	}
	return 0;
}

static int find_source(struct build *build, struct err *e)
{
	const char *image = text_or_null_at(build->request, "fromImage");
	const char *template = text_or_null_at(build->request, "fromTemplate") ?: TEMPLATE_BASE;

	if (!image || strcmp(image, E2B_BASE_IMAGE) == 0 ||
	    strcmp(image, E2B_BASE_IMAGE ":latest") == 0)
		return catalog_find(build->service, &build->source, build->tenant, template, e);
	/* A '*' stops at a '/', so that "*" cannot name another registry. */
	for (char *const *pattern = build->service->settings.images; *pattern; pattern++) {
		if (fnmatch(*pattern, image, FNM_PATHNAME) == 0)
			return 0;
	}
	return fail_as(
		e, ERR_DENIED,
		"the operator does not offer the image '%s'; ask for 'wick serve --offer-image'",
		image);
}

static int fail_started(struct err *e)
{
	return fail_as(e, ERR_CONFLICT, "the build has been started already; request another");
}

static int admit(struct build *build, struct err *e)
{
	if (check_request(build->request, e) < 0 || find_source(build, e) < 0 ||
	    budget_begin(&build->budget, &build->service->accounts, build->tenant, e) < 0 ||
	    pools_make_room(build->service, &build->machine.reservation, build->tenant, build->size,
			    e) < 0)
		return -1;

	const int changed =
		db_exec(build->service->db, e,
			"UPDATE builds SET status = 'building' WHERE id = ? AND status = 'waiting'",
			"s", build->id);
	if (changed <= 0)
		return changed < 0 ? -1 : fail_started(e);
	if (start_thread(run_build, build, e) == 0)
		return 0;
	catalog_fail_build(build->service, build->id, NULL, e);
	return -1;
}

int builder_start(struct service *service, json_t *row, const char *tenant, json_t *request,
		  struct err *e)
{
	if (strcmp(text_at(row, "status"), "waiting") != 0)
		return fail_started(e);

	json_auto_t *metadata = json_column(row, "facts");
	struct build *build = xzalloc(sizeof(*build));

	*build = (struct build){ .service = service,
				 .id = xstrdup(text_at(row, "id")),
				 .tenant = xstrdup(tenant),
				 .label = xasprintf("tenant=%s", tenant),
				 .request = json_incref(request),
				 .size = { .cpus = number_at(metadata, "cpus"),
					   .memory_mib = number_at(metadata, "memory_mib") },
				 .source = SOURCE_INIT,
				 .machine = UNASSIGNED_INIT,
				 .step = "base" };
	if (admit(build, e) == 0)
		return 0;
	build_free(build);
	return -1;
}
