/*
 * The service's SQLite file. Values reach a statement only as parameters, whose @types are
 * s (text, or NULL), I (json_int_t) and j (JSON, stored as text). A statement's text must be a
 * literal, since it is prepared once.
 */
#pragma once

#include "service/util.h"

#define DATABASE_VERSION 1

must_check int database_open(struct err *e);
must_check int database_open_in_memory(struct err *e);
/* Grows with each change to keys, quotas, secrets or the catalog. */
uint64_t database_edition(void);

/* An array of objects, without the columns that are NULL. */
json_t *db_rows(struct err *e, const char *sql, const char *types, ...);
/* The same without waiting for a transaction or its sync. Not for a database in memory. */
json_t *db_committed_rows(struct err *e, const char *sql, const char *types, ...);
/* The first of them, or an empty object. */
json_t *db_row(struct err *e, const char *sql, const char *types, ...);
/* Returns how many rows it has changed. */
must_check int db_exec(struct err *e, const char *sql, const char *types, ...);

/* Other threads wait meanwhile. The end commits unless @result is -1, and is due in any case. */
must_check int db_begin(struct err *e);
must_check int db_end(int result, struct err *e);

/* A column that was stored as JSON. */
json_t *json_column(json_t *row, const char *name);
