/*
 * VMClock: a page from which the guest learns that it was restored (Linux's vmclock-abi.h). It
 * gives no time. The page is all the state there is.
 */
#pragma once

#include "devices/memory/guest_memory.h"

#define VMCLOCK_SIZE 4096

/* Both need a guest that is not running, and return false if the page is not in RAM. */
must_check bool vmclock_install(const struct guest_memory *memory, uint64_t address);
must_check bool vmclock_record_restore(const struct guest_memory *memory, uint64_t address);
