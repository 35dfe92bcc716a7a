/*
 * How long a sandbox lasts. It begins in the store's tmp/ with a lease: a FIFO that its creator
 * keeps open. The sandbox ends with the lease, however its creator exits. A sandbox that is kept
 * moves to sandboxes/, where it stays until it is removed.
 */
#pragma once

#include "sandbox/store/record.h"

#define ID_PUNCTUATION "._-"

/* Returns the lease. */
int lifetime_lease(const struct record *record, struct err *e);
/* Returns a descriptor that hangs up when the lease ends, or -1 if there is no lease. */
int lifetime_watch_lease(const struct record *record);

bool lifetime_is_kept(const struct record *record);
bool lifetime_has_ended(const struct record *record);
enum durability lifetime_durability(const struct record *record);

bool is_valid_id(const char *id);
/* Fails if the id is invalid, or is taken. */
must_check int lifetime_check_id(const char *id, struct err *e);
must_check int lifetime_keep(const struct record *record, struct err *e);
/* The sandbox's files are removed once nobody holds its folder. */
must_check int lifetime_end(const struct record *record, const char *reason, struct err *e);

/*
 * For a folder in tmp/ that nobody holds. Returns whether it is a run whose changes have not come
 * back, as after a power loss, and then keeps it.
 */
bool lifetime_rescue(int dir);

/* Returns the folder of a kept sandbox, held. Fails with ERR_NOT_FOUND if there is none. */
int lifetime_find(const char *id, struct err *e);
