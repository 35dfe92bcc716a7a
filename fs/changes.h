/*
 * Finds what the host, or another sandbox, changes among the files that the guest knows, and queues
 * that for replay. It watches each folder with inotify, and polls what inotify cannot tell.
 */
#pragma once

#include <sys/inotify.h>

#include "fs/nodes.h"

must_check int changes_open(struct err *e);
void changes_close(void);

/* For a folder, or a mount's source, that the guest uses. Any other node is left alone. */
void changes_watch(struct node *node);
void changes_unwatch(struct node *node);

/* The events that the present request is about to cause, which are not for the guest. */
void changes_expect(const struct node *dir, const char *name, uint32_t mask);
void changes_expect_of(const struct node *node, uint32_t mask);
/* For the end of each request. */
void changes_skip_expected(void);

/* Queues all that the host has changed so far. The second also looks at @node itself. */
void changes_collect(void);
void changes_catch_up(struct node *node);
/* Without events, a file that is written again within the same tick would keep its stamp. */
bool changes_may_miss(const struct node *node, const struct stat *st);
/* For a node whose content is no longer what the guest, or the guard, has seen. */
void changes_note_foreign(struct node *node);

/* Has every node compared with its file, since events are missing. */
void changes_rescan_soon(void);
bool changes_are_overdue(void);
/* A rescan waits for the first requests, of which one may complete a killed server's work. */
void changes_note_request(void);
/* For when the queue has room again. */
void changes_resume(void);
void changes_poll_soon(void);
