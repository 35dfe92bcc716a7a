/* The audit trail: a file of JSON Lines for each day, which only the host writes. */
#pragma once

#include <sodium/crypto_generichash.h>

#include "sandbox/store/record.h"

#define AUDIT_VERSION 1
#define AUDIT_TIME_SIZE sizeof("2000-01-01T00:00:00.000000Z")
#define AUDIT_BYTES_MAX MiB
/* In place of a sandbox's id: a template's build, and the trail itself. */
#define AUDIT_BUILD_ID "(build)"
#define AUDIT_TRAIL_ID "(audit)"

/* Takes @details, which may be NULL. What cannot be recorded must not be started. */
must_check int audit_write(const struct record *record, const char *event, json_t *details,
			   struct err *e);
/* For what has happened already, or must work on a full disk. */
void audit_note(const struct record *record, const char *event, json_t *details);

void audit_format_time(char text[AUDIT_TIME_SIZE], uint64_t unix_ns);

/* A stream's length and digest, and its first bytes. */
struct tally {
	crypto_generichash_state digest;
	uint64_t len, keep_max;
	struct buffer kept;
};

void tally_begin(struct tally *tally, size_t keep_max);
void tally_add(struct tally *tally, const void *bytes, size_t len);
/* Frees the tally. */
json_t *tally_end(struct tally *tally);
