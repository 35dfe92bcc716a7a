/*
 * What lets a guest go on with another server. One that replaces a killed server finds the table,
 * and in the keeper's socket the descriptors that no name could bring back: those of locks and of
 * removed files. After a pause or a fork, it reads all that from a file instead.
 */
#pragma once

#include "fs/nodes.h"

void state_restore(void);
/* For a guest that has booted. */
void state_reset(void);
/* docs/formats.md describes the file. Returns -1 on failure. */
must_check int state_save(int fd, struct err *e);

/* The first notes that those descriptors have changed, and the second then stores them. */
void state_note_descriptors(void);
void state_store_descriptors(void);
/* For an open file that is about to lose its name. */
void state_store_before_removal(const struct node *node);
