#include "service/e2b/guest_command.h"

#include <sys/stat.h>

#include "sandbox/exec/result.h"

int guest_start_on_file(struct request *req, const char *builtin, const char *path,
			const char *second, const char *third, bool is_audited, struct err *e)
{
	json_t *defaults = json_object_get(req->stay.record.json, "settings");
	scoped_heap char *user = guest_user(req);
	const char *argv[] = { builtin, *path ? path : text_at(defaults, "workdir"), second, third,
			       NULL };
	const struct command_spec command = { .argv = (char *const *)argv,
					      .user = user ?: text_or_null_at(defaults, "user"),
					      .is_builtin = true };

	if (strlen(path) >= PATH_MAX)
		return fail_as(e, ERR_INVALID, "the path is over %d bytes; shorten it",
			       PATH_MAX - 1);
	return guest_start(req, &command, is_audited, e);
}

/* A name that is not UTF-8 is shown, although it cannot be used. */
static json_t *take_text(struct message *record)
{
	const char *text = message_take_text(record);

	return text ? json_string(text) ?: json_printable(text) : NULL;
}

static json_t *describe_permissions(uint32_t mode)
{
	char text[] = "-rwxrwxrwx";

	text[0] = S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'L' : '-';
	for (int i = 1; text[i]; i++)
		text[i] = mode & BIT(9 - i) ? text[i] : '-';
	return json_string(text);
}

json_t *guest_parse_entry(struct message *record, enum agent_event *event, json_t **name)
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
	const bool is_sane = entry.mtime_s > 0 && entry.mtime_s < INT64_MAX / (int64_t)NS_PER_S;
	json_object_update_new(
		json,
		json_pack("{ss ss so si so so sO}", "name", slash && slash[1] ? slash + 1 : path,
			  "type",
			  S_ISDIR(entry.target_mode) ? "FILE_TYPE_DIRECTORY" :
			  S_ISLNK(entry.target_mode) ? "FILE_TYPE_SYMLINK" :
						       "FILE_TYPE_FILE",
			  "size",
			  json_sprintf("%llu", (unsigned long long)min_u64(entry.size, INT64_MAX)),
			  "mode", entry.target_mode & ACCESSPERMS, "permissions",
			  describe_permissions(entry.mode), "modifiedTime",
			  json_time(is_sane ? entry.mtime_s * 1000 +
						      entry.mtime_ns % NS_PER_S / NS_PER_MS :
					      0),
			  "metadata", metadata));
	if (S_ISLNK(entry.mode))
		json_object_set_new(json, "isSymlink", json_true());
	else
		json_object_del(json, "symlinkTarget");
	return json_incref(json);
}

json_t *guest_read_entry(struct request *req, struct err *e)
{
	scoped_buffer output = { 0 };
	json_auto_t *name = NULL;
	enum agent_event event;

	if (talk_finish(&req->talk, &output, AGENT_REPLY_MAX, e) < 0) {
		guest_fail(req, e);
		return NULL;
	}

	struct message record = { .bytes = output.bytes, .len = output.len };
	json_t *entry = message_take(&record, &(struct message_header){ 0 },
				     sizeof(struct message_header)) ?
				guest_parse_entry(&record, &event, &name) :
				NULL;
	if (!entry)
		(void)fail(e, "the sandbox's agent broke the protocol");
	return entry;
}
