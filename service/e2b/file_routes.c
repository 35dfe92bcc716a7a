/* E2B's Filesystem service: stat, list, move, remove and watch a guest's files. */
#include "service/e2b/guest_command.h"

#define LISTING_MAX (64 * MiB)
#define PATH_FIELD { "path", FIELD_STRING, PATH_MAX - 1 }

static int reply_entry(struct request *req, struct err *e)
{
	return reply_result(req, 200, json_pack("{so}", "entry", guest_read_entry(req, e)));
}

static int start_on_path(struct request *req, const char *builtin, bool is_audited, struct err *e)
{
	if (fields_check(req->json, e, PATH_FIELD) < 0)
		return -1;
	return guest_start_on_file(req, builtin, text_at(req->json, "path"), NULL, NULL, is_audited,
				   e);
}

static int stat_path(struct request *req, struct err *e)
{
	if (start_on_path(req, BUILTIN_STAT, false, e) < 0)
		return -1;
	if (reply_entry(req, e) == 0)
		return 0;
	/* What lies beneath a file does not exist either. */
	if (e->code == ERR_INVALID && e->errnum == ENOTDIR)
		reclassify(e, ERR_NOT_FOUND);
	return -1;
}

static int make_dir(struct request *req, struct err *e)
{
	if (start_on_path(req, BUILTIN_MAKE_DIR, true, e) < 0)
		return -1;
	return reply_entry(req, e);
}

static int remove_path(struct request *req, struct err *e)
{
	if (!*text_at(req->json, "path"))
		return fail_as(e, ERR_INVALID, "'path' is missing; give it");
	if (start_on_path(req, BUILTIN_REMOVE, true, e) < 0)
		return -1;
	return guest_finish(req, e);
}

static int move(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (fields_check(body, e, { "source", FIELD_STRING, PATH_MAX - 1, true },
			 { "destination", FIELD_STRING, PATH_MAX - 1, true }) < 0 ||
	    guest_start_on_file(req, BUILTIN_MOVE, text_at(body, "source"),
				text_at(body, "destination"), NULL, true, e) < 0)
		return -1;
	return reply_entry(req, e);
}

/* Prints each record at once, which takes a tenth of the memory of a JSON array. */
static int reply_records(struct request *req, const char *key,
			 json_t *(*parse)(struct message *record, struct err *e), struct err *e)
{
	struct message record;
	int result;

	buffer_printf(&req->reply, "{\"%s\":[", key);
	for (size_t count = 0;
	     (result = exec_receive_record(req->guest->session, &record, 0, e)) > 0; count++) {
		json_auto_t *item = parse(&record, e);

		if (!item)
			return -1;
		if (req->reply.len > LISTING_MAX)
			return fail_as(e, ERR_OVER_QUOTA,
				       "the list is over %" PRIu64 " MiB; lower the depth",
				       LISTING_MAX / MiB);
		if (budget_take_memory(&req->budget, req->reply.capacity, e) < 0)
			return -1;
		buffer_append(&req->reply, ",", count != 0);
		json_append(&req->reply, item);
	}
	buffer_printf(&req->reply, "]}");
	if (result < 0)
		return guest_fail(req, e);
	return reply_stream(req, 200, "application/json", NULL);
}

static int list(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, PATH_FIELD, { "depth", FIELD_U32, UINT32_MAX }) < 0)
		return -1;

	scoped_heap char *depth = xasprintf("%lld", number_at(req->json, "depth"));
	if (guest_start_on_file(req, BUILTIN_LIST, text_at(req->json, "path"), depth, NULL, false,
				e) < 0)
		return -1;
	return reply_records(req, "entries", guest_parse_entry, e);
}

static int start_watching(struct request *req, const char *builtin, const char *name, struct err *e)
{
	json_t *body = req->json;
	const char flags[] = { flag_at(body, "recursive", false) ? WATCH_RECURSIVE : '-',
			       flag_at(body, "includeEntry", false) ? WATCH_ENTRIES : '-', '\0' };

	if (fields_check(body, e, PATH_FIELD, { "recursive", FIELD_BOOL },
			 { "includeEntry", FIELD_BOOL }, { "allowNetworkMounts", FIELD_BOOL }) < 0)
		return -1;
	return guest_start_on_file(req, builtin, text_at(body, "path"), flags, name, false, e);
}

static int send_change(struct request *req, struct err *e)
{
	struct exec_session *session = req->guest->session;
	struct message record;
	const int result = exec_receive_record(session, &record, rpc_next_keepalive(req), e);

	if (result < 0)
		return guest_fail(req, e);
	if (!result && exec_is_over(session))
		return 0;

	json_t *event = result ? guest_parse_event(&record, e) : json_object();
	if (!event)
		return -1;
	rpc_send(req, json_pack("{so}", result ? "filesystem" : "keepalive", event));
	return 1;
}

static int watch(struct request *req, struct err *e)
{
	struct message first;

	guest_set_deadline(req);
	if (start_watching(req, BUILTIN_WATCH, NULL, e) < 0)
		return -1;
	if (exec_receive_record(req->guest->session, &first, 0, e) < 0)
		return guest_fail(req, e);
	rpc_send(req, json_pack("{s{}}", "start"));
	return rpc_reply_stream(req, send_change);
}

static int create_watcher(struct request *req, struct err *e)
{
	char id[ID_SIZE];

	random_id(id);
	if (start_watching(req, BUILTIN_START_WATCHER, id, e) < 0 || guest_finish(req, e) < 0)
		return -1;
	return reply_json(req, 200, json_pack("{ss}", "watcherId", id));
}

static int start_on_watcher(struct request *req, const char *builtin, struct err *e)
{
	const char *id = text_at(req->json, "watcherId");

	if (strlen(id) != ID_SIZE - 1 || strpbrk(id, "./"))
		return fail_as(e, ERR_NOT_FOUND, "watcher %.100s was not found", id);
	return guest_start_on_file(req, builtin, id, NULL, NULL, false, e);
}

static int take_events(struct request *req, struct err *e)
{
	if (start_on_watcher(req, BUILTIN_TAKE_EVENTS, e) < 0)
		return -1;
	return reply_records(req, "events", guest_parse_event, e);
}

static int remove_watcher(struct request *req, struct err *e)
{
	if (start_on_watcher(req, BUILTIN_STOP_WATCHER, e) < 0)
		return -1;
	return guest_finish(req, e);
}

const struct route *const file_routes =
	ROUTES({ "POST", "/filesystem.Filesystem/Stat", stat_path, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/MakeDir", make_dir, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/Move", move, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/ListDir", list, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/Remove", remove_path, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/WatchDir", watch, DIALECT_RPC_STREAM },
	       { "POST", "/filesystem.Filesystem/CreateWatcher", create_watcher, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/GetWatcherEvents", take_events, DIALECT_RPC },
	       { "POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher, DIALECT_RPC });
