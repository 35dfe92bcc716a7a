/*
 * How a volume stores owners, modes and special files without any privilege, and so that none of
 * them takes effect on the host. docs/formats.md describes it.
 */
#pragma once

#include "fs/host_files.h"

/* Puts into @st, which is from fstat(), what is stored with the file. */
void volume_apply_stored(int fd, struct stat *st);
/* Stores the owner, the mode and the device of @st with a file that is no link. */
must_check int volume_store(int fd, const struct stat *st);
/* The mode that the file itself has. */
mode_t volume_host_mode(mode_t mode);

/* A link can have no extended attribute, so its owner comes before its target. */
char *volume_link_text(const char *target, const struct stat *owner);
/* @owner may be NULL. */
const char *volume_link_target(const char *text, struct stat *owner);
/* Replaces a link, and returns the new one as place_find() does. */
must_check int volume_chown_link(const struct node *node, int fd, struct stat *st);
