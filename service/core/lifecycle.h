/* The changes of a box's state. Each waits for the box's turn. */
#pragma once

#include "service/core/instance.h"

/* A sandbox that runs, and is nobody's yet. */
struct newborn {
	struct sandbox sandbox;
	struct share share;
	int keeper;
	bool has_booted;
};

#define NEWBORN_INIT { SANDBOX_INIT, .keeper = -1 }
void newborn_discard(struct newborn *newborn);
#define scoped_newborn scoped(newborn_discard) struct newborn

/* Uses it up, and returns a box that lasts. Borrows the JSON. */
struct box *life_begin(struct newborn *newborn, const char *tenant, json_t *facts, json_t *private,
		       json_int_t timeout_s, struct err *e);
must_check int life_kill(struct box *box, const char *reason, struct err *e);

/* Fails with 409 if it is paused. */
must_check int life_pause(struct box *box, bool keeps_memory, const char *reason, struct err *e);
/* Makes it last for @timeout_s at least. Returns 1 if it was paused. */
must_check int life_resume(struct box *box, json_int_t timeout_s, bool keeps_memory, struct err *e);
must_check int life_set_timeout(struct box *box, json_int_t timeout_s, struct err *e);
must_check int life_set_network(struct box *box, json_t *network, struct err *e);
/* For those of the tenant's that have its secrets in their rules. */
void life_renew_secrets(const char *tenant);

/* Makes a copy of one that is not paused, which the caller discards whatever the result. */
must_check int life_copy(struct box *box, struct newborn *copy, bool is_snapshot, struct err *e);

/* A use of a guest that runs. */
struct stay {
	struct box *box;
	struct record record; /* borrows the folder */
	json_t *private;
	bool is_activity;
};

/* Wakes it, and keeps it awake. Fails with 502 if it is paused or gone. */
must_check int stay_begin(struct stay *stay, struct box *box, struct err *e);
/* Neither. Returns whether it is awake. */
bool stay_peek(struct stay *stay, struct box *box);
void stay_end(struct stay *stay);
#define scoped_stay scoped(stay_end) struct stay

/* Takes note of what others have done to it, and enforces its time-out and its tenant's quotas. */
void life_tend(struct box *box);
/* The same, but does nothing where it might have to wait for a guest. */
void life_tend_if_asleep(struct box *box);
/* Saves it to disk, unless it has been used since its last activity was at @active_ms. */
void life_hibernate(struct box *box, json_int_t active_ms);
/* Wakes it if something else has saved it, such as a shutdown, since it may have timers. */
must_check int life_wake_if_interrupted(struct box *box, struct err *e);

/* In a fleet, fails with 404 if another node has taken it. */
must_check int life_confirm(struct box *box, struct err *e);
