/*
 * How a sandbox's clients reach its keeper and keep out of each other's way. A keeper may be older
 * than its client, so this changes only with the version of the sandbox's description.
 *
 * A sandbox has a keeper exactly while its control socket listens. A request is one byte, and the
 * reply a byte of enum keeper_reply and a text, which ends with the connection. A client that runs
 * a command holds a connection and sends nothing, so that each learns of the other's end.
 */
#pragma once

#include "sandbox/store/record.h"

#define KEEPER_CONTROL "control"
#define KEEPER_VSOCK "vsock"

/* What `wick-keeper MODE` inherits. It replies to its starter once the guest runs. */
enum { KEEPER_DIR_FD = 3, KEEPER_LISTENER_FD, KEEPER_STARTER_FD, KEEPER_ENV_FD };
#define KEEPER_RESUME "resume" /* boots from the disk if it must */
#define KEEPER_CLONE "clone"
#define KEEPER_BRIEF_CLONE "brief-clone" /* is quicker, and slower to save */

enum keeper_request {
	KEEPER_SETTLE = 'n', /* nothing, after the earlier requests */
	KEEPER_PAUSE = 'p',
	KEEPER_STOP = 'x', /* gives up the memory */
	KEEPER_REMOVE = 'r',
	KEEPER_ALLOW_SYNC = 'a', /* lets the guest's next sync take from the store's reserve */
	KEEPER_NETWORK = 'w',	 /* passes a file with the new "network" */
	KEEPER_CHECK_FILE = 'c', /* passes a file, and fails if that holds a secret's value */
	/* These pass an empty folder, for record_link_files(). The second syncs the guest's disk
	 * first.
	 */
	KEEPER_FORK = 'f',
	KEEPER_SNAPSHOT = 's',
};

enum keeper_reply { KEEPER_DONE = '0', KEEPER_FAILED, KEEPER_CANNOT_RESTORE };

/* Waits until no other client changes the sandbox's state. Closing the result ends our turn. */
int keeper_lock(const struct record *record, struct err *e);

/* Listens on a socket in the folder, in place of one that a killed process has left. */
int keeper_listen(const struct record *record, const char *name, struct err *e);
/* Returns -1 with ESRCH if there is no keeper. */
int keeper_connect(const struct record *record, struct err *e);

/* @note's text says why the guest was booted, or is empty. Reads the secrets from our environment.
 */
must_check int keeper_start(const struct record *record, const char *mode, struct err *note,
			    struct err *e);
/* Returns 1 if it was done, and 0 if there is no keeper, or no longer. @file may be -1. */
must_check int keeper_ask(const struct record *record, enum keeper_request request, int file,
			  struct err *e);

enum sandbox_state {
	SANDBOX_RUNNING,
	SANDBOX_PAUSED,
	SANDBOX_STOPPED, /* it has its disk, and no memory */
	SANDBOX_SNAPSHOT,
	SANDBOX_REMOVED,
};

const char *sandbox_state_name(enum sandbox_state state);
/* Returns an enum sandbox_state, or -1. Loads the record afresh. */
int keeper_find_state(struct record *record, struct err *e);
/* Fails with why a sandbox in this state runs no command. */
int keeper_explain_state(const struct record *record, enum sandbox_state state, struct err *e);
