#include "devices/config.h"

const struct schema drive_schema = {
	sizeof(struct drive_config),
	FIELDS(FIELD(drive_config, drive_id, FIELD_STRING, .required = true, .max = DEVICE_ID_MAX),
	       FIELD(drive_config, partuuid, FIELD_STRING, .nullable = true, .max = DEVICE_ID_MAX),
	       FIELD(drive_config, is_root_device, FIELD_BOOL, .required = true),
	       FIELD(drive_config, cache_type, FIELD_ENUM, .names = NAMES("Unsafe", "Writeback")),
	       FIELD(drive_config, is_read_only, FIELD_BOOL, .nullable = true),
	       UNSUPPORTED_FIELD("socket"),
	       FIELD(drive_config, path_on_host, FIELD_STRING, .required = true,
		     .max = FIELD_PATH_MAX),
	       FIELD(drive_config, io_engine, FIELD_ENUM, .nullable = true, .names = NAMES("Sync")),
	       FIELD(drive_config, layers, FIELD_STRINGS, .nullable = true,
		     .max = DRIVE_LAYERS_MAX),
	       UNSUPPORTED_FIELD("rate_limiter")),
};

const struct schema vsock_schema = {
	sizeof(struct vsock_config),
	FIELDS(FIELD(vsock_config, guest_cid, FIELD_U32, .required = true, .max = UINT32_MAX),
	       FIELD(vsock_config, uds_path, FIELD_STRING, .required = true, .max = FIELD_PATH_MAX),
	       FIELD(vsock_config, vsock_id, FIELD_STRING, .nullable = true, .unprinted = true,
		     .max = DEVICE_ID_MAX)),
};
