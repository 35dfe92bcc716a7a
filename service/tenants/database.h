/*
 * The service's SQLite database. Values reach a statement only as parameters, whose @types are
 * s (text, or NULL), I (json_int_t) and j (JSON, stored as text). A statement's text must be a
 * literal, since it is prepared once.
 */
#pragma once

#include "service/util.h"

/* Opens the store's database, and creates it if it is missing. */
struct database *db_open(struct err *e);
struct database *db_open_in_memory(struct err *e);
/*
 * Opens an existing file, and runs the migrations that it lacks in one transaction. The list ends
 * with NULL, and its nth item is the SQL that turns version n - 1 into version n.
 */
struct database *db_open_file(const char *path, const char *const *migrations, struct err *e);
void db_close(struct database **db);
/* Grows with each change to keys, quotas, secrets or the catalog. */
uint64_t db_generation(const struct database *db);

enum {
	DB_FIRST_ROW = 1, /* in place of an array; JSON's null if there is no row */
	DB_COMMITTED = 2, /* waits for no transaction or sync; not for a database in memory */
};

/* Returns an array with an object for each row, without the columns that are NULL. */
json_t *db_select(struct database *db, int flags, struct err *e, const char *sql, const char *types,
		  ...);
#define db_rows(db, ...) db_select(db, 0, __VA_ARGS__)
#define db_row(db, ...) db_select(db, DB_FIRST_ROW, __VA_ARGS__)
#define db_committed_row(db, ...) db_select(db, DB_COMMITTED | DB_FIRST_ROW, __VA_ARGS__)
/* Returns how many rows the statement has changed. */
must_check int db_exec(struct database *db, struct err *e, const char *sql, const char *types, ...);

/* A transaction keeps other threads waiting. Its end commits unless @result is -1. */
must_check int db_begin(struct database *db, struct err *e);
must_check int db_end(struct database *db, int result, struct err *e);

/* Parses a column that was stored as JSON. */
json_t *json_column(json_t *row, const char *name);
