/* The version numbers that the programs report. */
#pragma once

#define WICK_VERSION "0.2.0"
/* The Firecracker release whose API wick-vmm follows. Orchestrators compare against it. */
#define FIRECRACKER_API_LEVEL "1.16.0"
