/* For a keeper that is about to end a sandbox which nobody has asked it to remove. */
#pragma once

#include "sandbox/store/record.h"

/* Whether changes of its workspace are due on the host. */
bool unreturned_may_exist(const struct record *record);
/* Asks the guest. It says yes if it cannot tell. */
bool unreturned_exist(const struct record *record, int monitor);
/* The guest has synced its disk, so a run's baseline now holds across a boot. */
void unreturned_note_synced(const struct record *record);
