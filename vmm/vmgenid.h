/* VMGenID and VMClock: the two places in RAM from which a guest learns that it was restored. */
#pragma once

#include "devices/memory/guest_memory.h"

#define VMGENID_SIZE 16

must_check int vmgenid_install(const struct guest_memory *memory, struct err *e);
must_check int vmgenid_renew(const struct guest_memory *memory, struct err *e);
