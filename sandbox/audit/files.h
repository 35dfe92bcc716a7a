/*
 * The audit trail's files. A day's lines go to DATE.jsonl. Rotation renames that to
 * DATE.NUMBER.jsonl, so the names sort as the lines do.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

#define AUDIT_SUFFIX ".jsonl"
#define AUDIT_DATE_LEN (sizeof("2000-01-01") - 1)

struct audit_file {
	char name[sizeof("2000-01-01.4294967295" AUDIT_SUFFIX)];
	char day[AUDIT_DATE_LEN + 1];
	uint32_t number; /* from 1 in each day; DATE.jsonl has the number that it will get */
	bool is_rotated;
	uint64_t exempt; /* its first bytes, which audit_limit_measure() does not count */
};

struct audit_files {
	struct audit_file *all; /* oldest first */
	size_t count;
};

must_check int audit_files_list(int dir, struct audit_files *files, struct err *e);
void audit_files_free(struct audit_files *files);
#define scoped_audit_files scoped(audit_files_free) struct audit_files

/* Orders files by day and number, which rotation does not change. */
int audit_file_compare(const void *first, const void *second);

/* Gives DATE.jsonl its number, and begins a new file. */
must_check int audit_file_rotate(int dir, struct audit_file *file, struct err *e);
/* Waits for the writers that opened the file before it was rotated, or before its day ended. */
void audit_file_await_writers(int fd);
