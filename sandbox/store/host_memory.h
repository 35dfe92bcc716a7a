/* How much memory the host has for us. */
#pragma once

#include <stdint.h>

/* All of it, or the least limit of our cgroup and those above. */
uint64_t host_memory_mib(void);
/* What could be had now without swapping. */
uint64_t host_memory_available_mib(void);

/* What a guest's monitor, keeper, proxy and page tables take besides its RAM. */
#define GUEST_OVERHEAD_MIB 8
