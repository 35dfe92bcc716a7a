/* Ties the lowest layer of a disk to the content of its base. */
#pragma once

#include "devices/block/disk_layer.h"

/* Reads all of the base, for a writable layer that knows nothing of it yet. */
must_check int disk_base_record(int base_fd, uint64_t size, struct disk_layer *layer,
				struct err *e);
/* Reads the base only if it is another file than the recorded one, or has been written since. */
must_check int disk_base_check(int base_fd, uint64_t size, const struct disk_layer *layer,
			       struct err *e);
