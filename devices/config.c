#include "devices/config.h"

#include <ctype.h>
#include <string.h>

static bool bucket_is_void(const void *bucket)
{
	return !bucket_config_limits(bucket);
}

static bool limiter_is_void(const void *object)
{
	const struct limiter_config *limiter = object;

	return bucket_is_void(limiter->bandwidth) && bucket_is_void(limiter->ops);
}

static const struct schema bucket_schema = {
	.size = sizeof(struct bucket_config),
	.fields = FIELDS(FIELD(bucket_config, size, FIELD_U64, .required = true),
			 FIELD(bucket_config, one_time_burst, FIELD_U64, .nullable = true),
			 FIELD(bucket_config, refill_time, FIELD_U64, .required = true)),
	.ignores_unknown = true,
	.is_void = bucket_is_void,
};

#define BUCKET_FIELD(type, member) \
	FIELD(type, member, FIELD_OBJECT, .nullable = true, .schema = &bucket_schema)

static const struct schema limiter_schema = {
	.size = sizeof(struct limiter_config),
	.fields = FIELDS(BUCKET_FIELD(limiter_config, bandwidth),
			 BUCKET_FIELD(limiter_config, ops)),
	.is_void = limiter_is_void,
};

#define LIMITER_FIELD(type, member) \
	FIELD(type, member, FIELD_OBJECT, .nullable = true, .schema = &limiter_schema)
#define ID_FIELD(type, member) \
	FIELD(type, member, FIELD_STRING, .required = true, .max = DEVICE_ID_MAX)

const struct schema drive_schema = {
	.size = sizeof(struct drive_config),
	.fields = FIELDS(
		ID_FIELD(drive_config, drive_id),
		FIELD(drive_config, partuuid, FIELD_STRING, .nullable = true, .max = DEVICE_ID_MAX),
		FIELD(drive_config, is_root_device, FIELD_BOOL, .required = true),
		FIELD(drive_config, cache_type, FIELD_ENUM, .names = NAMES("Unsafe", "Writeback")),
		FIELD(drive_config, is_read_only, FIELD_BOOL, .nullable = true),
		UNSUPPORTED_FIELD("socket"),
		PATH_FIELD(drive_config, path_on_host, .required = true),
		FIELD(drive_config, io_engine, FIELD_ENUM, .nullable = true,
		      .names = NAMES("Sync", "Async")),
		FIELD(drive_config, layers, FIELD_STRINGS, .nullable = true,
		      .unprinted_if_empty = true, .max = DRIVE_LAYERS_MAX),
		FIELD(drive_config, size_mib, FIELD_U32, .nullable = true,
		      .unprinted_if_empty = true, .max = DRIVE_MIB_MAX),
		PATH_FIELD(drive_config, reserve_path, .unprinted = true),
		FIELD(drive_config, skip_base_check, FIELD_BOOL, .unprinted = true),
		LIMITER_FIELD(drive_config, rate_limiter)),
};

const struct schema drive_patch_schema = {
	.size = sizeof(struct drive_patch),
	.fields = FIELDS(ID_FIELD(drive_patch, drive_id),
			 PATH_FIELD(drive_patch, path_on_host, .nullable = true),
			 FIELD(drive_patch, layers, FIELD_STRINGS, .nullable = true,
			       .max = DRIVE_LAYERS_MAX),
			 FIELD(drive_patch, allowance_mib, FIELD_U32, .max = DRIVE_MIB_MAX),
			 LIMITER_FIELD(drive_patch, rate_limiter)),
};

const struct schema net_schema = {
	.size = sizeof(struct net_config),
	.fields = FIELDS(
		ID_FIELD(net_config, iface_id), ID_FIELD(net_config, host_dev_name),
		FIELD(net_config, guest_mac, FIELD_STRING, .nullable = true, .max = DEVICE_ID_MAX),
		FIELD(net_config, mtu, FIELD_U32, .nullable = true, .min = 68, .max = UINT16_MAX),
		LIMITER_FIELD(net_config, rx_rate_limiter),
		LIMITER_FIELD(net_config, tx_rate_limiter)),
};

const struct schema net_patch_schema = {
	.size = sizeof(struct net_patch),
	.fields = FIELDS(ID_FIELD(net_patch, iface_id), LIMITER_FIELD(net_patch, rx_rate_limiter),
			 LIMITER_FIELD(net_patch, tx_rate_limiter)),
};

const struct schema mmds_schema = {
	.size = sizeof(struct mmds_config),
	.fields = FIELDS(
		FIELD(mmds_config, version, FIELD_ENUM, .names = NAMES("V1", "V2")),
		FIELD(mmds_config, network_interfaces, FIELD_STRINGS, .required = true, .max = 64),
		FIELD(mmds_config, ipv4_address, FIELD_STRING, .nullable = true, .max = 64),
		FIELD(mmds_config, imds_compat, FIELD_BOOL)),
};

const struct schema pmem_schema = {
	.size = sizeof(struct pmem_config),
	.fields = FIELDS(ID_FIELD(pmem_config, id),
			 PATH_FIELD(pmem_config, path_on_host, .required = true),
			 FIELD(pmem_config, root_device, FIELD_BOOL),
			 FIELD(pmem_config, read_only, FIELD_BOOL),
			 LIMITER_FIELD(pmem_config, rate_limiter)),
};

const struct schema pmem_patch_schema = {
	.size = sizeof(struct pmem_patch),
	.fields = FIELDS(ID_FIELD(pmem_patch, id), LIMITER_FIELD(pmem_patch, rate_limiter)),
};

const struct schema balloon_schema = {
	.size = sizeof(struct balloon_config),
	.fields = FIELDS(
		FIELD(balloon_config, amount_mib, FIELD_U32, .required = true, .max = UINT32_MAX),
		FIELD(balloon_config, deflate_on_oom, FIELD_BOOL, .required = true),
		FIELD(balloon_config, stats_polling_interval_s, FIELD_U32, .max = UINT16_MAX),
		FIELD(balloon_config, free_page_hinting, FIELD_BOOL),
		FIELD(balloon_config, free_page_reporting, FIELD_BOOL)),
};

const struct schema entropy_schema = {
	.size = sizeof(struct entropy_config),
	.fields = FIELDS(LIMITER_FIELD(entropy_config, rate_limiter)),
};

const struct schema fs_schema = {
	.size = sizeof(struct fs_config),
	.fields = FIELDS(FIELD(fs_config, tag, FIELD_STRING, .required = true, .max = FS_TAG_MAX)),
};

const struct schema fs_patch_schema = {
	.size = sizeof(struct fs_patch),
	.fields = FIELDS(PATH_FIELD(fs_patch, socket, .required = true)),
};

const struct schema serial_schema = {
	.size = sizeof(struct serial_config),
	.fields = FIELDS(PATH_FIELD(serial_config, serial_out_path, .nullable = true),
			 BUCKET_FIELD(serial_config, rate_limiter)),
};

const struct schema vsock_schema = {
	.size = sizeof(struct vsock_config),
	.fields = FIELDS(FIELD(vsock_config, guest_cid, FIELD_U32, .required = true,
			       .max = UINT32_MAX),
			 PATH_FIELD(vsock_config, uds_path, .required = true),
			 PATH_FIELD(vsock_config, calls_to, .unprinted = true),
			 FIELD(vsock_config, vsock_id, FIELD_STRING, .nullable = true,
			       .unprinted = true, .max = DEVICE_ID_MAX)),
};

static struct bucket_config *merge_bucket(struct bucket_config *old, struct bucket_config *patch)
{
	struct bucket_config *merged = patch ?: old;

	return bucket_config_limits(merged) ? merged : NULL;
}

struct limiter_config *limiter_config_merge(const struct limiter_config *old,
					    const struct limiter_config *patch,
					    struct limiter_config *storage)
{
	static const struct limiter_config none;

	old = old ?: &none;
	patch = patch ?: &none;
	storage->bandwidth = merge_bucket(old->bandwidth, patch->bandwidth);
	storage->ops = merge_bucket(old->ops, patch->ops);
	return storage->bandwidth || storage->ops ? storage : NULL;
}

bool parse_mac(const char *text, uint8_t mac[6])
{
	if (strlen(text) != strlen("00:00:00:00:00:00"))
		return false;
	for (int i = 0; i < 6; i++, text += 3) {
		if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]) ||
		    (i < 5 && text[2] != ':'))
			return false;
		mac[i] = strtoul(text, NULL, 16);
	}
	return true;
}
