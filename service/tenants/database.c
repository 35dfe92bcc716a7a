#include "service/tenants/database.h"

#include <sqlite3.h>
#include <sys/stat.h>

#define FILE_NAME SERVICE_DIR "/service.db"
#define BUSY_TIMEOUT_MS 30000 /* for `wick key`, beside a running service */
#define STATEMENTS_MAX 128

/* docs/formats.md explains the tables. Times are milliseconds since 1970. */
static const char version_1[] =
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
	"  created INT, updated INT, metadata TEXT, sealed TEXT, UNIQUE (tenant, name));";

/* Released migrations never change. A new version adds one at the end. */
static const char *const store_migrations[] = { version_1, NULL };

/* A connection to the file, and its prepared statements. */
struct handle {
	pthread_mutex_t lock;
	sqlite3 *sqlite;
	struct {
		const char *sql;
		sqlite3_stmt *statement;
	} cache[STATEMENTS_MAX];
};

struct database {
	struct handle writer, reader;
	_Atomic uint64_t generation;
};

static int fail_sqlite(sqlite3 *database, struct err *e)
{
	const bool is_full = sqlite3_errcode(database) == SQLITE_FULL;

	return fail_as(e, is_full ? ERR_UNAVAILABLE : ERR_OTHER,
		       "use the store's " FILE_NAME ": %s", sqlite3_errmsg(database));
}

static sqlite3_stmt *prepare(struct handle *handle, const char *sql)
{
	typeof(&handle->cache[0]) at = handle->cache;

	while (at->sql && at->sql != sql && at + 1 < handle->cache + STATEMENTS_MAX)
		at++;
	if (at->sql != sql) {
		sqlite3_finalize(at->statement);
		sqlite3_prepare_v2(handle->sqlite, sql, -1, &at->statement, NULL);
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

static json_t *read_row(sqlite3_stmt *statement)
{
	json_t *row = json_object();

	for (int i = 0; i < sqlite3_column_count(statement); i++) {
		json_t *value = sqlite3_column_type(statement, i) == SQLITE_INTEGER ?
					json_integer(sqlite3_column_int64(statement, i)) :
					json_string((char *)sqlite3_column_text(statement, i));

		json_object_set_new(row, sqlite3_column_name(statement, i),
				    value); /* unless NULL */
	}
	return row;
}

static int run(struct handle *handle, json_t *rows, const char *sql, const char *types,
	       va_list values, struct err *e)
{
	scoped_lock(&handle->lock);

	sqlite3_stmt *statement = prepare(handle, sql);
	int result;

	if (!statement)
		return fail_sqlite(handle->sqlite, e);
	bind_all(statement, types, values);
	while ((result = sqlite3_step(statement)) == SQLITE_ROW)
		json_array_append_new(rows, read_row(statement));
	result = result == SQLITE_DONE ? sqlite3_changes(handle->sqlite) :
					 fail_sqlite(handle->sqlite, e);
	sqlite3_reset(statement);
	sqlite3_clear_bindings(statement);
	return result;
}

json_t *db_select(struct database *db, int flags, struct err *e, const char *sql, const char *types,
		  ...)
{
	json_auto_t *rows = json_array();
	va_list values;

	va_start(values, types);
	const int result = run(flags & DB_COMMITTED ? &db->reader : &db->writer, rows, sql, types,
			       values, e);
	va_end(values);
	if (result < 0)
		return NULL;
	return json_incref(flags & DB_FIRST_ROW ? json_array_get(rows, 0) : rows) ?: json_null();
}

int db_exec(struct database *db, struct err *e, const char *sql, const char *types, ...)
{
	va_list values;

	va_start(values, types);
	const int result = run(&db->writer, NULL, sql, types, values, e);
	va_end(values);
	return result;
}

int db_begin(struct database *db, struct err *e)
{
	pthread_mutex_lock(&db->writer.lock);
	return db_exec(db, e, "BEGIN IMMEDIATE", "") < 0 ? db_end(db, -1, e) : 0;
}

int db_end(struct database *db, int result, struct err *e)
{
	if (result >= 0 && db_exec(db, e, "COMMIT", "") < 0)
		result = -1;
	if (result < 0)
		sqlite3_exec(db->writer.sqlite, "ROLLBACK", NULL, NULL, NULL);
	pthread_mutex_unlock(&db->writer.lock);
	return result;
}

static int migrate(struct database *db, const char *const *migrations, struct err *e)
{
	json_auto_t *row = db_row(db, e, "PRAGMA user_version", "");
	const uint32_t stored = number_at(row, "user_version");
	uint32_t newest = 0;

	while (migrations[newest])
		newest++;
	if (!row)
		return -1;
	if (stored > newest)
		return fail(e,
			    "open " FILE_NAME ": its format is version %u, and this release "
			    "reads up to %u; upgrade Wick",
			    stored, newest);
	for (uint32_t version = stored + 1; version <= newest; version++) {
		scoped_heap char *sql = xasprintf("%s; PRAGMA user_version = %u",
						  migrations[version - 1], version);

		if (sqlite3_exec(db->writer.sqlite, sql, NULL, NULL, NULL) != SQLITE_OK)
			return fail_sqlite(db->writer.sqlite, e);
	}
	return 0;
}

static void count_change(void *context, int kind, const char *file, const char *table,
			 sqlite3_int64 row)
{
	struct database *db = context;

	db->generation += strcmp(table, "sandboxes") != 0 && strcmp(table, "usage") != 0 &&
			  strcmp(table, "build_lines") != 0;
}

uint64_t db_generation(const struct database *db)
{
	return db->generation;
}

static int open_handle(struct handle *handle, const char *path, struct err *e)
{
	static const char modes[] =
		"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";

	handle->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	if (sqlite3_open_v2(path, &handle->sqlite, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
			    NULL) ||
	    sqlite3_busy_timeout(handle->sqlite, BUSY_TIMEOUT_MS) ||
	    sqlite3_exec(handle->sqlite, modes, NULL, NULL, NULL))
		return fail_sqlite(handle->sqlite, e);
	return 0;
}

static void close_handle(struct handle *handle)
{
	for (size_t i = 0; i < STATEMENTS_MAX; i++)
		sqlite3_finalize(handle->cache[i].statement);
	sqlite3_close(handle->sqlite);
}

void db_close(struct database **db)
{
	close_handle(&(*db)->reader);
	close_handle(&(*db)->writer);
	free(*db);
	*db = NULL;
}

struct database *db_open_file(const char *path, const char *const *migrations, struct err *e)
{
	struct database *db = xzalloc(sizeof(*db));

	if (open_handle(&db->writer, path, e) < 0 || db_begin(db, e) < 0 ||
	    db_end(db, migrate(db, migrations, e), e) < 0 || open_handle(&db->reader, path, e) < 0)
		db_close(&db);
	else
		sqlite3_update_hook(db->writer.sqlite, count_change, db);
	return db;
}

struct database *db_open(struct err *e)
{
	scoped_fd dir = store_open(SERVICE_DIR, e);
	scoped_heap char *path = store_path(FILE_NAME);

	if (dir < 0)
		return NULL;
	mknod(path, S_IFREG | 0600, 0); /* SQLite would let anyone read the file */
	return db_open_file(path, store_migrations, e);
}

struct database *db_open_in_memory(struct err *e)
{
	return db_open_file(":memory:", store_migrations, e);
}

json_t *json_column(json_t *row, const char *name)
{
	return json_loads(text_at(row, name), 0, NULL);
}
