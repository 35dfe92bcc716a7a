/* The queue of changes that the agent replays, and the requests that a replay causes. */
#pragma once

#include "fs/request.h"
#include "proto/mount_changes.h"

void replay_close(void);
/* For a table that another process has filled. */
void replay_restore(void);

/* Paths are within the mount. @second is for a rename, and otherwise NULL. */
void replay_add(enum mount_change_kind kind, uint8_t type, const struct mount *mount,
		const char *path, const char *second);
/* Gives the agent what is queued, if it waits. */
void replay_flush(void);
/* A change that finds the queue full must be left for later. */
bool replay_is_full(void);

/* Where the queue ends now, counted from its very start. */
uint64_t replay_position(void);
bool replay_was_sent(uint64_t position);
/* This is true at once if no agent reads the queue. */
bool replay_has_reached(uint64_t position);
/* Whether the guest may still have a name that the host has taken away. */
bool replay_has_names_pending(void);

void replay_ask_to_free_inodes(void);
/* Returns false if no agent would do that soon. */
bool replay_ask_to_list(const struct node *dir);
void replay_ask_for_signals(uint32_t thread);

/* For the root, and for MOUNT_CHANGES. */
handler_fn replay_handle_own_file;
bool replay_is_one(const struct request *request);
handler_fn replay_handle;
