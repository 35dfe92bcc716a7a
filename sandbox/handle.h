/* The inside of a sandbox's handle, which only sandbox/ may use. */
#pragma once

#include <pthread.h>

#include "sandbox/store/record.h"

/* What sandbox_start() needs of a new sandbox or fork. */
struct pending_start {
	int (*start)(struct sandbox *sandbox, struct pending_start *pending, struct err *e);
	void (*free)(struct pending_start *pending);
	bool is_unsynced; /* a fork's memory has files that its disk lacks */
};

struct sandbox {
	char id[SANDBOX_ID_MAX + 1];
	json_t *settings; /* the record's, which never change */
	int dir, lease;
	int slot; /* from admission_await() */
	struct pending_start *pending;

	pthread_mutex_t lock; /* guards the record */
	struct record record; /* threads share its JSON, so that is replaced and never changed */
};

/* The result has no folder yet. */
struct sandbox *sandbox_new(void);
/* Gives the sandbox an empty folder, an identity and a lease, in place of any that it has. */
must_check int sandbox_make_dir(struct sandbox *sandbox, struct err *e);
/* Completes a new sandbox's record, and stores it. NULL and zero stand for the defaults. */
must_check int sandbox_save_new(struct sandbox *sandbox, const char *name, json_t *labels,
				const struct sandbox_limits *limits, struct err *e);
/* What the audit trail says of a new sandbox. */
json_t *sandbox_audit_details(const struct record *record);

/* A copy for the calling thread, to be kept in a scoped_record_copy. */
struct record sandbox_record(struct sandbox *sandbox);
/*
 * Shares a record, whose JSON must not change again. A caller without keeper_lock() may have read
 * an outdated record, and so passes the handle's JSON from before its read as @if_still.
 */
void sandbox_remember(struct sandbox *sandbox, const struct record *record, const json_t *if_still);
/* Starts a keeper that may boot, and audits @event. Takes @details. Returns as keeper_start(). */
must_check int sandbox_restore(const struct record *record, const char *mode, const char *event,
			       json_t *details, struct err *e);
