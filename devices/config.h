/* The devices' settings, as requests give them and as snapshots keep them. */
#pragma once

#include "base/json_fields.h"

#define DRIVE_MIB_MAX (1024 * 1024)
#define DRIVE_LAYERS_MAX 32
#define DEVICE_ID_MAX 255
#define FS_TAG_MAX 36

#define PATH_FIELD(type, member, ...) \
	FIELD(type, member, FIELD_STRING, .max = FIELD_PATH_MAX, __VA_ARGS__)

struct bucket_config {
	uint64_t size;
	uint64_t one_time_burst;
	uint64_t refill_time; /* in ms */
};

struct limiter_config {
	struct bucket_config *bandwidth, *ops;
};

static inline bool bucket_config_limits(const struct bucket_config *config)
{
	return config && config->size && config->refill_time;
}

/* Applies a PATCH, in @storage, which then borrows from both. Returns NULL if no limit is left. */
struct limiter_config *limiter_config_merge(const struct limiter_config *old,
					    const struct limiter_config *patch,
					    struct limiter_config *storage);

enum cache_type { CACHE_UNSAFE, CACHE_WRITEBACK };
enum io_engine { IO_ENGINE_SYNC, IO_ENGINE_ASYNC };

struct drive_config {
	char *drive_id;
	char *partuuid;
	bool is_root_device;
	enum cache_type cache_type;
	bool is_read_only;
	char *path_on_host;
	enum io_engine io_engine;
	struct field_list layers; /* paths, from the lowest up to the one that is written */
	struct limiter_config *rate_limiter;
	uint32_t size_mib; /* of a drive with layers, or 0 for that of its base */
	/* These two are never saved. */
	char *reserve_path; /* base/disk_reserve.h; or NULL */
	bool skip_base_check;
};

struct drive_patch {
	char *drive_id;
	char *path_on_host;
	struct field_list layers; /* items is NULL if they are not given */
	struct limiter_config *rate_limiter;
	uint32_t allowance_mib; /* that may be written in spite of the reserve */
};

struct net_config {
	char *iface_id;
	char *host_dev_name;
	char *guest_mac;
	uint32_t mtu;
	struct limiter_config *rx_rate_limiter, *tx_rate_limiter;
};

struct net_patch {
	char *iface_id;
	struct limiter_config *rx_rate_limiter, *tx_rate_limiter;
};

must_check bool parse_mac(const char *text, uint8_t mac[6]);

enum mmds_version { MMDS_V1, MMDS_V2 };

#define MMDS_DEFAULT_ADDRESS "169.254.169.254"

struct mmds_config {
	enum mmds_version version;
	struct field_list network_interfaces; /* their ids */
	char *ipv4_address;
	bool imds_compat;
};

struct pmem_config {
	char *id;
	char *path_on_host;
	bool root_device, read_only;
	struct limiter_config *rate_limiter;
};

struct pmem_patch {
	char *id;
	struct limiter_config *rate_limiter;
};

struct balloon_config {
	uint32_t amount_mib;
	bool deflate_on_oom;
	uint32_t stats_polling_interval_s;
	bool free_page_hinting, free_page_reporting;
};

struct entropy_config {
	struct limiter_config *rate_limiter;
};

struct fs_config {
	char *tag;
};

struct fs_patch {
	char *socket; /* a passed one, whose other end is the server's */
};

struct serial_config {
	char *serial_out_path;
	struct bucket_config *rate_limiter;
};

struct vsock_config {
	uint32_t guest_cid;
	char *uds_path;
	char *calls_to; /* a passed socket, and so never saved; or NULL */
	char *vsock_id; /* deprecated, and ignored */
};

extern const struct schema drive_schema, drive_patch_schema, net_schema, net_patch_schema,
	vsock_schema, pmem_schema, pmem_patch_schema, balloon_schema, entropy_schema, serial_schema,
	mmds_schema, fs_schema, fs_patch_schema;
