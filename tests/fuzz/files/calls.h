/*
 * Stands between the server and each system call that changes a file. A change outside the writable
 * mounts is a finding before it reaches the kernel. Any of these calls can also be interrupted.
 */
#pragma once

#include "tests/fuzz/rig/input.h"

/* The rig's own calls are made while this is off. Returns what it was. */
bool calls_watch(bool is_server);
void calls_plan_interruption(struct input *in);
void calls_pause_interruption(bool is_paused);

/* Returns a bit for each mount that the server has tried to change since the last call. */
unsigned calls_take_changed_mounts(void);
/* The index of the mount that has this file, or else -1. */
int calls_mount_of(int fd);
