/* Keeps a sandbox from being removed while its workspace has changes that the host lacks. */
#pragma once

#include "sandbox/exec/session.h"

/* For a keeper that is about to end its sandbox unasked. Whether changes are to come back. */
bool unsaved_work_may_exist(const struct record *record);
/* Asks the guest, and returns true if that fails. */
bool unsaved_work_exists(const struct record *record, const struct keeper_exec *keeper);
/* Once the guest has synced its disk, a run's baseline is valid even after a boot. */
void unsaved_work_on_disk_synced(const struct record *record);
