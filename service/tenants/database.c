#include "service/tenants/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "sandbox/store/store.h"

#define FILE_NAME SERVICE_DIR "/service.db"
#define BUSY_TIMEOUT_MS 30000 /* for `wick key`, beside a running service */
#define STATEMENTS_MAX 128

/* docs/formats.md explains it. Times are milliseconds since 1970. */
static const char schema[] =
	"CREATE TABLE keys (hash TEXT PRIMARY KEY, id TEXT UNIQUE, tenant TEXT, created INT,"
	"  revoked INT);"
	"CREATE TABLE quotas (tenant TEXT PRIMARY KEY, sandboxes INT, memory_mib INT,"
	"  storage_mib INT, run_s INT);"
	"CREATE TABLE usage (tenant TEXT, day TEXT, created INT, run_ms INT, cpu_ms INT,"
	"  mib_ms INT, PRIMARY KEY (tenant, day));"
	"CREATE TABLE sandboxes (id TEXT PRIMARY KEY, tenant TEXT, is_paused INT, started INT,"
	"  ends INT, facts TEXT, sealed TEXT);"
	"CREATE INDEX sandboxes_of_tenant ON sandboxes (tenant, started, id);"
	"CREATE TABLE templates (id TEXT PRIMARY KEY, tenant TEXT, name TEXT, created INT,"
	"  UNIQUE (tenant, name));"
	"CREATE TABLE builds (id TEXT PRIMARY KEY, template TEXT, status TEXT, snapshot TEXT,"
	"  of_sandbox TEXT, created INT, facts TEXT, sealed TEXT);"
	"CREATE INDEX builds_of_template ON builds (template);"
	"CREATE TABLE tags (template TEXT, tag TEXT, build TEXT, created INT,"
	"  PRIMARY KEY (template, tag));"
	"CREATE INDEX tags_of_build ON tags (build);"
	"CREATE TABLE build_lines (build TEXT REFERENCES builds ON DELETE CASCADE, number INT,"
	"  time INT, message TEXT, PRIMARY KEY (build, number));"
	"CREATE TABLE secrets (id TEXT PRIMARY KEY, tenant TEXT, name TEXT, version INT,"
	"  created INT, updated INT, metadata TEXT, sealed TEXT, UNIQUE (tenant, name));"
	"PRAGMA user_version = 1;";

/* A connection to the file, and its prepared statements. */
struct session {
	pthread_mutex_t lock;
	sqlite3 *database;
	struct {
		const char *sql;
		sqlite3_stmt *statement;
	} known[STATEMENTS_MAX];
};

static struct session writer = { .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
static struct session reader = { .lock = PTHREAD_MUTEX_INITIALIZER };
static _Atomic uint64_t edition;

static int explain(sqlite3 *database, struct err *e)
{
	const bool is_full = sqlite3_errcode(database) == SQLITE_FULL;

	return fail_as(e, is_full ? ERR_UNAVAILABLE : ERR_OTHER,
		       "use the store's " FILE_NAME ": %s", sqlite3_errmsg(database));
}

static sqlite3_stmt *prepare(struct session *session, const char *sql)
{
	typeof(&session->known[0]) at = session->known;

	while (at->sql && at->sql != sql && at + 1 < session->known + STATEMENTS_MAX)
		at++;
	if (at->sql != sql) {
		sqlite3_finalize(at->statement);
		sqlite3_prepare_v2(session->database, sql, -1, &at->statement, NULL);
		at->sql = at->statement ? sql : NULL;
	}
	return at->statement;
}

static void bind_all(sqlite3_stmt *statement, const char *types, va_list values)
{
	for (int at = 1; *types; types++, at++) {
		if (*types == 'I')
			sqlite3_bind_int64(statement, at, va_arg(values, json_int_t));
		else if (*types == 's')
			sqlite3_bind_text(statement, at, va_arg(values, char *), -1, SQLITE_STATIC);
		else
			sqlite3_bind_text(statement, at,
					  json_dumps(va_arg(values, json_t *), JSON_COMPACT), -1,
					  free);
	}
}

static json_t *take_row(sqlite3_stmt *statement)
{
	json_t *row = json_object();

	for (int i = 0; i < sqlite3_column_count(statement); i++) {
		const int type = sqlite3_column_type(statement, i);

		if (type != SQLITE_NULL)
			json_object_set_new(
				row, sqlite3_column_name(statement, i),
				type == SQLITE_INTEGER ?
					json_integer(sqlite3_column_int64(statement, i)) :
					json_string((char *)sqlite3_column_text(statement, i)));
	}
	return row;
}

static int run(struct session *session, json_t *rows, const char *sql, const char *types,
	       va_list values, struct err *e)
{
	scoped_lock(&session->lock);
	sqlite3 *database = session->database;
	sqlite3_stmt *statement = prepare(session, sql);
	int result;

	if (!statement)
		return explain(database, e);
	bind_all(statement, types, values);
	while ((result = sqlite3_step(statement)) == SQLITE_ROW)
		json_array_append_new(rows, take_row(statement));
	result = result == SQLITE_DONE ? sqlite3_changes(database) : explain(database, e);
	sqlite3_reset(statement);
	sqlite3_clear_bindings(statement);
	return result;
}

static json_t *select_rows(struct session *session, const char *sql, const char *types,
			   va_list values, struct err *e)
{
	json_auto_t *rows = json_array();

	return run(session, rows, sql, types, values, e) < 0 ? NULL : json_incref(rows);
}

json_t *db_rows(struct err *e, const char *sql, const char *types, ...)
{
	va_list values;

	va_start(values, types);
	json_t *rows = select_rows(&writer, sql, types, values, e);
	va_end(values);
	return rows;
}

json_t *db_committed_rows(struct err *e, const char *sql, const char *types, ...)
{
	va_list values;

	va_start(values, types);
	json_t *rows = select_rows(&reader, sql, types, values, e);
	va_end(values);
	return rows;
}

json_t *db_row(struct err *e, const char *sql, const char *types, ...)
{
	va_list values;

	va_start(values, types);
	json_auto_t *rows = select_rows(&writer, sql, types, values, e);
	va_end(values);
	return !rows ? NULL : json_incref(json_array_get(rows, 0)) ?: json_object();
}

int db_exec(struct err *e, const char *sql, const char *types, ...)
{
	va_list values;

	va_start(values, types);
	const int result = run(&writer, NULL, sql, types, values, e);
	va_end(values);
	return result;
}

int db_begin(struct err *e)
{
	pthread_mutex_lock(&writer.lock);
	return db_exec(e, "BEGIN IMMEDIATE", "") < 0 ? -1 : 0;
}

int db_end(int result, struct err *e)
{
	if (result >= 0 && db_exec(e, "COMMIT", "") < 0)
		result = -1;
	if (result < 0)
		sqlite3_exec(writer.database, "ROLLBACK", NULL, NULL, NULL);
	pthread_mutex_unlock(&writer.lock);
	return result;
}

static int set_up(struct err *e)
{
	json_auto_t *row = db_row(e, "PRAGMA user_version", "");
	const json_int_t version = number_at(row, "user_version");

	if (version > DATABASE_VERSION)
		return fail(e,
			    "open " FILE_NAME ": its format is version %lld, and this release "
			    "reads up to %d; upgrade Wick",
			    version, DATABASE_VERSION);
	if (!row || version)
		return row ? 0 : -1;
	if (sqlite3_exec(writer.database, schema, NULL, NULL, NULL) != SQLITE_OK)
		return explain(writer.database, e);
	return 0;
}

static void count_change(void *unused, int kind, const char *schema_name, const char *table,
			 sqlite3_int64 row)
{
	edition += strcmp(table, "sandboxes") != 0 && strcmp(table, "usage") != 0 &&
		   strcmp(table, "build_lines") != 0;
}

uint64_t database_edition(void)
{
	return edition;
}

static int open_session(struct session *session, const char *path, struct err *e)
{
	static const char modes[] =
		"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";

	if (sqlite3_open_v2(path, &session->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
			    NULL) ||
	    sqlite3_busy_timeout(session->database, BUSY_TIMEOUT_MS) ||
	    sqlite3_exec(session->database, modes, NULL, NULL, NULL))
		return explain(session->database, e);
	return 0;
}

static int open_writer(const char *path, struct err *e)
{
	if (open_session(&writer, path, e) < 0)
		return -1;
	sqlite3_update_hook(writer.database, count_change, NULL);
	return db_end(db_begin(e) ?: set_up(e), e);
}

int database_open(struct err *e)
{
	scoped_fd dir = store_open(SERVICE_DIR, e);
	scoped_heap char *path = store_path(FILE_NAME);

	if (dir < 0)
		return -1;
	mknod(path, S_IFREG | 0600, 0); /* SQLite would let anyone read it */
	if (open_writer(path, e) < 0)
		return -1;
	return open_session(&reader, path, e);
}

int database_open_in_memory(struct err *e)
{
	return open_writer(":memory:", e);
}

json_t *json_column(json_t *row, const char *name)
{
	return json_loads(text_at(row, name), 0, NULL);
}
