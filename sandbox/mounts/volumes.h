/* What sandbox/ knows of volumes, besides sandbox/volume.h. docs/formats.md describes them. */
#pragma once

#include "proto/volume.h"
#include "sandbox/store/record.h"
#include "sandbox/volume.h"

#define VOLUME_DESCRIPTION "volume.json"
#define VOLUME_DESCRIPTION_VERSION 1
#define VOLUME_USAGE "usage"
#define VOLUME_FILES "files"

must_check int volume_check_name(const char *name, struct err *e);
/* The path of a @file in a volume's folder. Fails with ERR_NOT_FOUND if there is no such volume. */
char *volume_path(const char *name, const char *file, struct err *e);
/* @fd is the usage file, or -1 if that is missing. */
must_check int volume_read_usage(int fd, struct volume_usage *usage, struct err *e);

/*
 * No volume is removed until @lock is closed, by when the record must have been saved. It stays -1
 * if the record has no volumes.
 */
must_check int volumes_lock_for(const struct record *record, int *lock, struct err *e);
must_check int volumes_create_missing(const struct record *record, struct err *e);

/* By the volumes' own counts, so that no tree is walked. */
struct store_part volumes_measure(void);
