/* Appends to the audit trail: a file of JSON Lines for each day, which only the host writes. */
#pragma once

#include <sodium/crypto_generichash.h>

#include "sandbox/audit.h"
#include "sandbox/store/record.h"

#define AUDIT_KEY_BUILTIN "chore"
#define AUDIT_KEY_ARCHIVE "parcel"
/* In place of a sandbox's id: a template's build, and the trail itself. */
#define AUDIT_BUILD_ID "(build)"
#define AUDIT_TRAIL_ID "(audit)"

/* Takes @details, which may be NULL. An action that cannot be recorded must not start. */
must_check int audit_write(const struct record *record, const char *event, json_t *details,
			   struct err *e);
/* For an action that has happened already, or that must work on a full disk. */
void audit_try_write(const struct record *record, const char *event, json_t *details);

/* What a line says of a command: its id, any @labels, and @more, which this takes. */
json_t *audit_command_details(uint64_t id, json_t *labels, json_t *more);

/* A stream's length and digest, and its first bytes. */
struct stream_digest {
	crypto_generichash_state state;
	uint64_t len, keep_max;
	struct buffer kept;
};

void stream_digest_begin(struct stream_digest *digest, size_t keep_max);
void stream_digest_add(struct stream_digest *digest, const void *bytes, size_t len);
/* Frees the bytes that were kept. */
json_t *stream_digest_end(struct stream_digest *digest);
