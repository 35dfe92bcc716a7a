#include "service/core/template_builder.h"

#include <fnmatch.h>

#include "base/text.h"
#include "service/core/disk_usage.h"
#include "service/core/network_policy.h"
#include "service/core/warm_pool.h"

#define STEPS_MAX 1000
#define FILES_HASH_LEN 64
#define LOG_MAX (2 * MiB)
#define LINE_COST 64
#define LINE_MAX_LEN 4096
#define START_COMMAND_MAX (25 * KiB)
#define IMAGE_BOOT_MIB 256
#define E2B_BASE_IMAGE "e2bdev/base"

static const char *const step_types[] = { [STEP_RUN] = "RUN",
					  [STEP_COPY] = "COPY",
					  [STEP_ENV] = "ENV",
					  [STEP_USER] = "USER",
					  [STEP_WORKDIR] = "WORKDIR" };

struct build {
	struct service *service;
	char *id, *tenant;
	json_t *request;
	struct vm_size size;
	struct source source; /* unless it is from an image */
	struct unassigned machine;
	struct budget budget;
	struct buffer output; /* which is not in the log yet */
	json_int_t line_count;
	size_t log_size;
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
	buffer_free(&build->output);
	free(build);
}

/* Stores each whole line, or if it @is_last all the output, in one transaction. */
static void log_lines(struct build *build, bool is_last)
{
	struct buffer *text = &build->output;
	struct err e;
	size_t at = 0;

	if (!text->len || build->log_size > LOG_MAX) {
		text->len = 0;
		return;
	}

	struct database *db = build->service->db;
	const bool has_begun = db_begin(db, &e) == 0;
	int result = has_begun ? 0 : -1;
	for (size_t len; at < text->len && build->log_size <= LOG_MAX;
	     at += len + (at + len < text->len && text->bytes[at + len] == '\n')) {
		const size_t max_len = min_u64(text->len - at, LINE_MAX_LEN);
		const uint8_t *end = memchr(text->bytes + at, '\n', max_len);

		if (!end && max_len < LINE_MAX_LEN && !is_last)
			break;
		len = end ? (size_t)(end - text->bytes) - at : max_len;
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

static void log_output(void *context, const void *bytes, size_t len)
{
	struct build *build = context;

	buffer_append(&build->output, bytes, len);
	log_lines(build, false);
}

static int check_progress(void *context, struct err *e)
{
	struct build *build = context;

	budget_set_storage(&build->budget, sandbox_written_bytes(build->machine.sandbox));
	if (capacity_check_spending(build->service, build->tenant, e) < 0)
		return -1;
	return catalog_check_build(build->service->db, build->id, e);
}

/* Returns an enum step_kind, or -1. */
static int kind_of(json_t *step)
{
	for (size_t i = 0; i < ARRAY_SIZE(step_types); i++) {
		if (strcasecmp(step_types[i], text_at(step, "type")) == 0)
			return (int)i;
	}
	return -1;
}

static int run_step(struct build *build, struct builder *builder, json_t *given, struct err *e)
{
	json_t *args = json_object_get(given, "args");
	struct build_step step = { .kind = kind_of(given), .subject = text_in(args, 0) };
	const char *user = text_in(args, step.kind == STEP_COPY ? 2 : 1);
	scoped_fd archive = -1;

	if (step.kind == STEP_ENV) {
		for (size_t i = 0; i + 1 < json_array_size(args); i += 2) {
			step.subject = text_in(args, i);
			step.value = text_in(args, i + 1);
			if (builder_run(builder, &step, e) < 0)
				return -1;
		}
		return 0;
	}
	if (step.kind == STEP_COPY) {
		scoped_fd uploads = uploads_open(build->tenant, e);

		archive = openat(uploads, text_at(given, "filesHash"), O_RDONLY | O_CLOEXEC);
		if (archive < 0)
			return fail(e, "its files have not been uploaded; build again");
		step.archive = archive;
		step.value = text_in(args, 1);
		step.mode = text_in(args, 3);
	}
	step.user = *user ? user : NULL;
	if (builder_run(builder, &step, e) == 0)
		return 0;
	return e->code == ERR_GUEST && e->errnum == ENOMEM ? advise(e, "raise memoryMB") : -1;
}

static int run_steps(struct build *build, struct builder *builder, struct err *e)
{
	json_t *step;
	size_t i;

	json_array_foreach(json_object_get(build->request, "steps"), i, step) {
		const char *type = step_types[kind_of(step)];
		const char *subject = text_in(json_object_get(step, "args"), 0);

		(void)snprintf(build->step, sizeof(build->step), "%u", (uint16_t)(i + 1));
		buffer_printf(&build->output, "[%zu] %s %.200s", i + 1, type, subject);
		log_lines(build, true);

		const int result = run_step(build, builder, step, e);
		log_lines(build, true);
		if (result < 0)
			return wrap(e, "step %zu, %s %.200s", i + 1, type, subject);
	}
	(void)snprintf(build->step, sizeof(build->step), "finalize");
	return 0;
}

/* A snapshot's memory has a fixed size and foreign processes, so only its disk is used. */
static int boot_from_snapshot(struct build *build, struct err *e)
{
	scoped_unassigned disk = UNASSIGNED_INIT;

	if (unassigned_snapshot(build->service, &disk, build->source.snapshot, e) < 0 ||
	    sandbox_drop_memory(disk.sandbox, build->size, e) < 0)
		return -1;
	return unassigned_fork(build->service, &build->machine, disk.sandbox, e);
}

/* It starts at the base's own size, since the store would keep a snapshot for each other size. */
static int start_from_base(struct build *build, struct err *e)
{
	const char *template = build->source.id, *image = text_at(build->request, "fromImage");
	struct unassigned *machine = &build->machine;
	struct vm_size own = { .cpus = 1, .memory_mib = IMAGE_BOOT_MIB };

	if (template && source_prepare(&build->source, TEMPLATE_TIMEOUT_S * NS_PER_S, &own, e) < 0)
		return -1;
	if (own.memory_mib > build->size.memory_mib &&
	    pools_reserve(build->service, &machine->reservation, build->tenant, own, e) < 0)
		return -1;
	if (unassigned_create(build->service, machine, template, template ? NULL : image, own, e) <
	    0)
		return -1;
	if (own.cpus == build->size.cpus && own.memory_mib == build->size.memory_mib &&
	    !sandbox_has_services(machine->sandbox))
		return 0;
	if (sandbox_pause(machine->sandbox, e) < 0 ||
	    sandbox_drop_memory(machine->sandbox, build->size, e) < 0)
		return -1;
	return sandbox_resume(machine->sandbox, e);
}

static struct sandbox *make_snapshot(struct build *build, struct err *e)
{
	scoped_heap char *label = xasprintf("tenant=%s", build->tenant);
	const struct build_options options = { .is_login = true,
					       .labels = (char *[]){ label, NULL },
					       .timeout_s = TEMPLATE_TIMEOUT_S,
					       .output_fd = -1,
					       .on_output = log_output,
					       .check = check_progress,
					       .context = build };
	scoped(builder_close) struct builder *builder = builder_open(build->machine.sandbox,
								     &options);
	char id[ID_SIZE];

	/* E2B's clients count on the default user, whatever an image says. */
	if ((!build->source.id && builder_add_default_user(builder, e) < 0) ||
	    run_steps(build, builder, e) < 0)
		return NULL;
	return builder_finish(builder, service_make_id(build->service, id),
			      text_or_null_at(build->request, "startCmd"),
			      text_or_null_at(build->request, "readyCmd"), e);
}

static int build_and_store(struct build *build, struct err *e)
{
	struct service *service = build->service;
	struct unassigned *machine = &build->machine;
	json_auto_t *env = json_incref(build->source.env) ?: json_object();

	if ((build->source.snapshot ? boot_from_snapshot : start_from_base)(build, e) < 0 ||
	    network_policy_apply(service, machine->sandbox, build->tenant, NULL, e) < 0)
		return -1;
	reservation_set(service, &machine->reservation, build->tenant, RESERVED_AWAKE, build->size);

	scoped(sandbox_discard) struct sandbox *snapshot = make_snapshot(build, e);
	log_lines(build, true);
	if (!snapshot)
		return -1;
	unassigned_discard(machine);
	return catalog_end_build(service, build->id, snapshot, env, e);
}

static void *run_build(void *context)
{
	struct build *build = context;
	struct err e;

	if (build_and_store(build, &e) < 0) {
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
			 { "startCmd", FIELD_STRING, START_COMMAND_MAX },
			 { "readyCmd", FIELD_STRING, START_COMMAND_MAX },
			 { "steps", FIELD_LIST, STEPS_MAX }) < 0)
		return -1;
	json_array_foreach(json_object_get(request, "steps"), i, step) {
		if (fields_check(step, e, { "type", FIELD_STRING, 64, true },
				 { "args", FIELD_STRINGS, 2048, true }, { "force", FIELD_BOOL },
				 { "forceUpload", FIELD_BOOL }, { "resolveSymlinks", FIELD_BOOL },
				 { "gzip", FIELD_BOOL },
				 { "filesHash", FIELD_STRING, FILES_HASH_LEN }) < 0)
			return -1;
		if (kind_of(step) < 0)
			return fail_as(e, ERR_INVALID,
				       "Wick does not support the step '%s'; leave it out",
				       text_at(step, "type"));
		if (kind_of(step) == STEP_COPY && !files_hash_is_valid(text_at(step, "filesHash")))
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
	    pools_reserve(build->service, &build->machine.reservation, build->tenant, build->size,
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

int template_builder_start(struct service *service, json_t *row, const char *tenant,
			   json_t *request, struct err *e)
{
	if (strcmp(text_at(row, "status"), "waiting") != 0)
		return fail_started(e);

	json_auto_t *metadata = json_column(row, "facts");
	struct build *build = xzalloc(sizeof(*build));

	*build = (struct build){ .service = service,
				 .id = xstrdup(text_at(row, "id")),
				 .tenant = xstrdup(tenant),
				 .request = json_incref(request),
				 .size = { .cpus = number_at(metadata, "cpus"),
					   .memory_mib = number_at(metadata, "memory_mib"),
					   .cpu_baseline = service->settings.size.cpu_baseline },
				 .machine = UNASSIGNED_INIT,
				 .step = "base" };
	if (admit(build, e) == 0)
		return 0;
	build_free(build);
	return -1;
}
