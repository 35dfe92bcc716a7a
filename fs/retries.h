/*
 * After ESTALE, Linux looks a whole path up afresh, and tries its call once more. An open uses that
 * to bring the guest up to date. The second try must then succeed, however busy the host is.
 */
#pragma once

#include "fs/nodes.h"

void retries_add(uint32_t thread);
bool retries_has(uint32_t thread);
/* Keeps what a thread's second try has looked up last. Takes *@fd if so. NULL ends the try. */
void retries_note_lookup(uint32_t thread, const struct node *node, int *fd);
/* Returns whether this is a second try. @fd gets the file as it was looked up, or -1. */
bool retries_take(uint32_t thread, const struct node *node, int *fd);
/* For a file that the guest has removed, and whose space it can now use again. */
void retries_drop_file(const struct stat *removed);
/* The file as a second try has looked it up, for the checks that precede its open; or -1. */
int retries_borrow_file(const struct node *node);
/* For each poll. A try that never ends would keep a removed file on the disk. */
void retries_age(void);
void retries_clear(void);
