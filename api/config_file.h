/* Firecracker's config file: the bodies of the set-up requests, under one object. */
#pragma once

#include "api/dispatch.h"

/* Configures the microVM from a file, and starts it. */
must_check int config_file_start(struct api *api, const char *path, struct err *e);

/* Fills the metadata service from a file. */
must_check int config_file_load_metadata(struct vmm *vmm, const char *path, struct err *e);

/* Returns the configuration in the shape of a config file, with every key. */
json_t *config_file_print(const struct vm_config *config);
