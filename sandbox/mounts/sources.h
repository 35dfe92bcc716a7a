/* Finds what a keeper gives its file server for each mount. */
#pragma once

#include "sandbox/mounts/mounts.h"

/*
 * The real path to bind: a live source, or a volume's folder of files. Fails if it has gone, leads
 * through a link, or has changed between file and folder.
 */
char *mount_source_path(const struct mount *mount, struct err *e);
/* Opens the volume's usage file read-write, and takes VOLUME_LOCK_IN_USE (shared, OFD). */
int volume_hold(const char *name, struct err *e);
/* Opens the usage file afresh, with no lock, for a server. */
int volume_open_usage(const char *name, struct err *e);
