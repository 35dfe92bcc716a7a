/* Looks at the host's files, with rules of its own, for what the server must not have done. */
#pragma once

#include "proto/volume.h"

void audit_begin(void);
void audit_end(void);

/* Takes the live folders as they are now, since the host has changed them. */
void audit_accept(void);
/* Compares the writable live folder with how it was. */
void audit_live_folder(void);
void audit_volume(const struct volume_usage *usage);

/* For an inode number as the guest gets it. */
bool audit_is_outside(uint64_t ino);
