/* The handlers that pause, save and restore. */
#pragma once

#include "api/handlers.h"

extern const struct schema vm_patch_schema, working_set_schema;

int patch_vm(struct call *call);
int put_snapshot_create(struct call *call);
int put_snapshot_fork(struct call *call);
int put_working_set(struct call *call);
int put_snapshot_prepare(struct call *call);
int put_snapshot_load(struct call *call);
