/*
 * How a sandbox's clients reach its keeper, which is the process that supervises it while it runs.
 * A keeper may be older than its client, so requests are only ever added.
 *
 * A sandbox has a keeper exactly while its control socket listens. A request is one byte. The reply
 * is a byte of enum keeper_reply and a text, which ends with the connection. A client that runs a
 * command holds a connection and sends nothing, so that each learns of the other's end.
 */
#pragma once

#include <string.h>

#include "sandbox/store/record.h"

/* In the sandbox's folder. */
#define KEEPER_CONTROL "control"
#define KEEPER_VSOCK "vsock"
#define KEEPER_CERTIFICATES "certificates" /* of a build: what BUILTIN_TRUST reads */

/* What `wick-keeper MODE` inherits. It replies to its starter once the guest runs. */
enum { KEEPER_DIR_FD = 3, KEEPER_LISTENER_FD, KEEPER_STARTER_FD, KEEPER_ENV_FD };

/* The modes. sandbox/keeper/main.c has a table of what each does. */
#define KEEPER_RESUME "resume"
#define KEEPER_FIRST_RESUME "fork"
#define KEEPER_CLONE "clone"
#define KEEPER_BRIEF_CLONE "brief-clone"
#define KEEPER_BUILD "build"
#define KEEPER_TRIAL "trial"

/* Whether the keeper goes on in a process that is no child of its starter. That costs a fork. */
static inline bool keeper_detaches(const char *mode)
{
	return strcmp(mode, KEEPER_BRIEF_CLONE) != 0;
}

enum keeper_request {
	KEEPER_NOTHING = 'n', /* is answered after the earlier requests */
	KEEPER_PAUSE = 'p',
	KEEPER_STOP = 'x', /* gives up the memory */
	KEEPER_REMOVE = 'r',
	KEEPER_ALLOW_SYNC = 'a', /* lets the guest's next sync take from the store's reserve */
	KEEPER_NETWORK = 'w',	 /* passes a file with the new "network" */
	KEEPER_CHECK_FILE = 'c', /* passes a file, and fails if that holds a secret's value */
	KEEPER_SAVE_WORKING_SET = 't', /* passes a file to fill, after a trial */
	KEEPER_FORK = 'f',	       /* passes an empty folder, to link the saved guest into */
	KEEPER_SNAPSHOT = 's',	       /* the same, after a sync of the guest's disk */
};

enum keeper_reply { KEEPER_DONE = '0', KEEPER_FAILED, KEEPER_CANNOT_RESTORE };

/* Waits until no other client changes the sandbox's state. Closing the result unlocks. */
int keeper_lock(const struct record *record, struct err *e);
/* Also waits until the keeper has done what a client that was killed may have asked of it. */
int keeper_lock_when_idle(const struct record *record, struct err *e);
/* Listens on a socket in the folder, in place of any that a killed process has left. */
int keeper_listen(const struct record *record, const char *name, struct err *e);
/* Fails with ESRCH if there is no keeper. */
int keeper_connect(const struct record *record, struct err *e);

/*
 * Returns 1, with the reason in @e, if the guest has booted instead of being restored. Reads the
 * secrets from our environment.
 */
must_check int keeper_start(const struct record *record, const char *mode, struct err *e);
/* Returns 1 if it was done, and 0 if there is no keeper, or no longer. @file may be -1. */
must_check int keeper_ask(const struct record *record, enum keeper_request request, int file,
			  struct err *e);
/* The same, but it returns 0 if it was done, and fails if there is no keeper. */
must_check int keeper_require(struct record *record, enum keeper_request request, int file,
			      struct err *e);

/* Returns an enum sandbox_state, or -1. Loads the record afresh. */
int keeper_find_state(struct record *record, struct err *e);
/* The same, but cheap while @connection, which begins as -1, is to a keeper that lives. */
int keeper_watch_state(struct record *record, int *connection, struct err *e);
/* Fails with why a sandbox in this state runs no command. */
int keeper_explain_state(const struct record *record, enum sandbox_state state, struct err *e);
