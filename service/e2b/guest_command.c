#include "service/e2b/guest_command.h"

#include <sys/stat.h>

#include "base/base64.h"

#define BASIC "Basic "

int guest_fail(const struct request *req, struct err *e)
{
	static const enum err_code codes[] = {
		[ENOENT] = ERR_NOT_FOUND,    [ESRCH] = ERR_NOT_FOUND,
		[EEXIST] = ERR_CONFLICT,     [ENOTDIR] = ERR_INVALID,
		[EISDIR] = ERR_INVALID,	     [EINVAL] = ERR_INVALID,
		[ENOTEMPTY] = ERR_INVALID,   [ENAMETOOLONG] = ERR_INVALID,
		[ELOOP] = ERR_INVALID,	     [EXDEV] = ERR_INVALID,
		[EACCES] = ERR_DENIED,	     [EPERM] = ERR_DENIED,
		[EROFS] = ERR_DENIED,	     [EPIPE] = ERR_PRECONDITION,
		[EAGAIN] = ERR_OVER_QUOTA,   [EFBIG] = ERR_OVER_QUOTA,
		[ENOSPC] = ERR_NO_SPACE,     [ECANCELED] = ERR_CANCELLED,
		[ETIMEDOUT] = ERR_TIMED_OUT, [AGENT_NO_SUCH_USER] = ERR_UNAUTHENTICATED,
	};
	struct err ignored;

	if (e->code == ERR_GUEST && (size_t)e->errnum < ARRAY_SIZE(codes) && codes[e->errnum])
		e->code = codes[e->errnum];
	else if (e->code == ERR_TOO_LARGE)
		e->code = ERR_OVER_QUOTA; /* the answer is too large, and not the request */
	if (e->code != ERR_UNREACHABLE)
		return -1;

	const int state = sandbox_state(req->instance->sandbox, &ignored);
	const bool is_stored = state == SANDBOX_PAUSED || state == SANDBOX_STOPPED;
	if (state == SANDBOX_RUNNING)
		return blame_server(e);
	return fail_as(e, ERR_UNREACHABLE, "sandbox %s was not found running: it was %s",
		       req->instance->id, is_stored ? sandbox_state_name(state) : "killed");
}

int guest_start(struct request *req, struct command_spec command, struct err *e)
{
	struct guest_ref *guest = req->guest;

	command.labels = req->instance->labels;
	exec_close(&guest->session);
	guest->session = exec_open(req->instance->sandbox, &command, &guest->cancellation, e);
	return guest->session ? 0 : guest_fail(req, e);
}

char *guest_user(const struct request *req)
{
	const char *named = request_query(req, "username"),
		   *header = request_header(req, "Authorization");

	if (named && *named)
		return xstrdup(named);
	if (!header || req->is_signed || strncasecmp(header, BASIC, strlen(BASIC)) != 0)
		return NULL;

	scoped_buffer plain = { 0 };
	if (!base64_decode(header + strlen(BASIC), &plain))
		return xstrdup(header); /* which names nobody */
	buffer_append_u8(&plain, '\0');

	const int len = (int)strcspn((char *)plain.bytes, ":");
	return len ? xasprintf("%.*s", len, (char *)plain.bytes) : NULL;
}

void guest_set_deadline(struct request *req)
{
	if (rpc_timeout_ms(req))
		req->guest->cancellation.deadline = monotonic_ns() +
						    rpc_timeout_ms(req) * NS_PER_MS;
}

int guest_send(struct request *req, const void *bytes, size_t len, struct err *e)
{
	return exec_send(req->guest->session, bytes, len, e) < 0 ? guest_fail(req, e) : 0;
}

int guest_finish(struct request *req, struct err *e)
{
	scoped_buffer none = { 0 };

	return exec_finish(req->guest->session, &none, 0, e) < 0 ? guest_fail(req, e) : 0;
}

int guest_start_on_file(struct request *req, const char *builtin, const char *path,
			const char *second, const char *third, bool is_audited, struct err *e)
{
	const struct sandbox *sandbox = req->instance->sandbox;
	const char *workdir = sandbox_workdir(sandbox) ?: "";
	scoped_heap char *user = guest_user(req);
	const char *argv[] = { builtin, *path ? path : workdir, second, third, NULL };
	const struct command_spec command = { .argv = (char *const *)argv,
					      .user = user ?: sandbox_user(sandbox),
					      .is_builtin = true,
					      .skips_audit = !is_audited };

	if (strlen(path) >= PATH_MAX)
		return fail_as(e, ERR_INVALID, "the path is over %d bytes; shorten it",
			       PATH_MAX - 1);
	return guest_start(req, command, e);
}

/* A name that is not UTF-8 is shown, although it cannot be used. */
static json_t *take_text(struct message *record)
{
	const char *text = message_take_text(record);

	if (!text)
		return NULL;
	return json_string(text) ?: json_printable(text);
}

static json_t *describe_permissions(uint32_t mode)
{
	char text[] = "-rwxrwxrwx";

	if (S_ISDIR(mode) || S_ISLNK(mode))
		text[0] = S_ISDIR(mode) ? 'd' : 'L';
	for (int i = 1; text[i]; i++)
		text[i] = mode & BIT(9 - i) ? text[i] : '-';
	return json_string(text);
}

static const char *describe_type(uint32_t mode)
{
	if (S_ISDIR(mode))
		return "FILE_TYPE_DIRECTORY";
	return S_ISLNK(mode) ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE";
}

/* Returns an EntryInfo, or NULL. Gives its event's kind and name too. */
static json_t *parse_record(struct message *record, enum agent_event *event, json_t **name)
{
	static const char *const keys[] = { "name", "path", "owner", "group", "symlinkTarget" };
	json_auto_t *json = json_object(), *metadata = json_object();
	struct agent_entry entry = { 0 };
	const bool is_whole = message_take(record, &entry, sizeof(entry));

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_object_set_new(json, keys[i], take_text(record) ?: json_string(""));
	*event = entry.event;
	*name = json_incref(json_object_get(json, "name"));
	if (!is_whole || !entry.mode)
		return NULL;
	for (const char *key; (key = message_take_text(record));)
		json_object_set_new(metadata, key, take_text(record));

	const char *path = text_at(json, "path"), *slash = strrchr(path, '/');
	const bool has_time = entry.mtime_s > 0 && entry.mtime_s < INT64_MAX / (int64_t)NS_PER_S;
	const json_int_t mtime_ms =
		has_time ? entry.mtime_s * 1000 + entry.mtime_ns % NS_PER_S / NS_PER_MS : 0;
	json_t *size = json_sprintf("%" PRIu64, min_u64(entry.size, INT64_MAX));
	json_object_update_new(json,
			       json_pack("{ss ss so si so so sO}", "name",
					 slash && slash[1] ? slash + 1 : path, "type",
					 describe_type(entry.target_mode), "size", size, "mode",
					 entry.target_mode & ACCESSPERMS, "permissions",
					 describe_permissions(entry.mode), "modifiedTime",
					 json_time(mtime_ms), "metadata", metadata));
	if (S_ISLNK(entry.mode))
		json_object_set_new(json, "isSymlink", json_true());
	else
		json_object_del(json, "symlinkTarget");
	return json_incref(json);
}

json_t *guest_parse_entry(struct message *record, struct err *e)
{
	json_auto_t *name = NULL;
	json_t *entry = parse_record(record, &(enum agent_event){ 0 }, &name);

	return entry ?: fail_null(e, ERR_OTHER, "the sandbox's agent broke the protocol");
}

json_t *guest_parse_event(struct message *record, struct err *e)
{
	static const char *const types[] = {
		[AGENT_CREATED] = "CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD"
	};
	json_auto_t *name = NULL;
	enum agent_event event;
	json_auto_t *entry = parse_record(record, &event, &name);

	if (event >= ARRAY_SIZE(types) || !types[event])
		return fail_null(
			e, ERR_OVER_QUOTA,
			"the folder changed faster than its events were read; watch it anew");
	return json_pack("{sO ss+ sO*}", "name", name, "type", "EVENT_TYPE_", types[event], "entry",
			 entry);
}

json_t *guest_read_entry(struct request *req, struct err *e)
{
	scoped_buffer output = { 0 };

	if (exec_finish(req->guest->session, &output, AGENT_REPLY_MAX, e) < 0) {
		guest_fail(req, e);
		return NULL;
	}

	struct message record = { .bytes = output.bytes, .len = output.len };
	if (!message_take(&record, &(struct message_header){ 0 }, sizeof(struct message_header)))
		return fail_null(e, ERR_OTHER, "the sandbox's agent broke the protocol");
	return guest_parse_entry(&record, e);
}
