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
	uint32_t
		number; /* from 1 in each day; for DATE.jsonl, the one that rotation will give it */
	bool is_rotated;
};

struct audit_files {
	struct audit_file *all; /* oldest first */
	size_t count;
};

must_check int audit_files_list(int dir, struct audit_files *files, struct err *e);
void audit_files_free(struct audit_files *files);
#define scoped_audit_files scoped(audit_files_free) struct audit_files

/* Orders files by day and number, which rotation does not change. */
int audit_file_compare(const struct audit_file *a, const struct audit_file *b);

/* Gives DATE.jsonl its number, and begins a new one. */
must_check int audit_file_rotate(int dir, struct audit_file *file, struct err *e);
/* Waits for those who opened the file before it was rotated, or before its day ended. */
void audit_file_await_writers(int fd);
