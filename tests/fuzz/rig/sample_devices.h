/* A virtio device in each of its main configurations, with a script that puts it to work. */
#pragma once

#include "tests/fuzz/rig/input.h"
#include "vmm/config.h"

struct sample_device {
	enum device_kind kind;
	const void *config;
	struct input script;
};

extern const struct sample_device sample_devices[];
extern const size_t sample_device_count;
