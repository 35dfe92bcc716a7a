/* The devices' settings, as requests give them and as snapshots keep them. */
#pragma once

#include "base/fields.h"

#define DRIVE_LAYERS_MAX 32
#define DEVICE_ID_MAX 255

enum cache_type { CACHE_UNSAFE, CACHE_WRITEBACK };
enum io_engine { IO_ENGINE_SYNC };

struct drive_config {
	char *drive_id;
	char *partuuid;
	bool is_root_device;
	enum cache_type cache_type;
	bool is_read_only;
	char *path_on_host;
	enum io_engine io_engine;
	struct field_list
		layers; /* paths, from the one on the base up to the one that is written */
};

struct vsock_config {
	uint32_t guest_cid;
	char *uds_path;
	char *vsock_id; /* deprecated, and ignored */
};

extern const struct schema drive_schema, vsock_schema;
