#pragma once

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>

/* @wanted has a bit for each capability that must be in effect. */
bool has_capabilities(uint64_t wanted);
