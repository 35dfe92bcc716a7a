/* A microVM's whole configuration. A snapshot stores it in the shape of a config file. */
#pragma once

#include "devices/config.h"

#define VCPUS_MAX 32
#define MEMORY_MIB_MAX (1024 * 1024)
#define VIRTIO_DEVICES_MAX 17
#define CMDLINE_MAX 2048 /* with its NUL */

enum huge_pages { HUGE_PAGES_NONE, HUGE_PAGES_TRANSPARENT, HUGE_PAGES_2M };
enum cpu_template { CPU_TEMPLATE_NONE }; /* Firecracker's built-in ones are not supported */

struct machine_config {
	uint32_t vcpu_count;
	uint32_t mem_size_mib;
	bool smt;
	bool track_dirty_pages;
	enum huge_pages huge_pages;
	enum cpu_template cpu_template;
};

struct boot_source {
	char *kernel_image_path;
	char *initrd_path;
	char *boot_args;
};

/* A custom CPU template. Each architecture defines its own. */
struct cpu_config;
extern const struct schema cpu_schema;
extern const bool cpu_has_smt;
must_check int cpu_config_check(const struct cpu_config *template, struct err *e);

struct vm_config {
	struct machine_config *machine;
	struct cpu_config *cpu;
	struct boot_source *boot;
	struct field_list drives; /* in the guest's order */
	struct field_list interfaces, pmem;
	struct balloon_config *balloon;
	struct vsock_config *vsock;
	struct entropy_config *entropy;
	struct fs_config *fs;
	struct mmds_config *mmds;
	/* Not the user's to set: the width of the guest's addresses, if it booted with under 40
	 * bits. */
	uint8_t narrow_address_bits;
};

extern const struct schema machine_schema, boot_source_schema, vm_schema;

/* In the order of their slots, which fixes their names in the guest. */
enum device_kind {
	DEVICE_BALLOON,
	DEVICE_DRIVE,
	DEVICE_NET,
	DEVICE_PMEM,
	DEVICE_VSOCK,
	DEVICE_ENTROPY,
	DEVICE_FS,
	DEVICE_KINDS
};

const struct schema *config_device_schema(enum device_kind kind);
size_t config_count(const struct vm_config *config, enum device_kind kind);
void *config_device(const struct vm_config *config, enum device_kind kind, size_t index);
/* Points @config at @count devices of a kind, which it borrows. */
void config_borrow_devices(struct vm_config *config, enum device_kind kind, void *devices,
			   size_t count);

/*
 * The index of the device with this id, or else the number of its kind. A kind that a machine has
 * only one of has no ids, and always gives 0.
 */
size_t config_find(const struct vm_config *config, enum device_kind kind, const char *id);
const char *config_device_id(enum device_kind kind, const void *device);

static inline struct drive_config *config_drive(const struct vm_config *config, size_t index)
{
	return config_device(config, DEVICE_DRIVE, index);
}

size_t config_device_count(const struct vm_config *config);

/* The metadata service's address on an interface, in network order, or 0 if it has none there. */
uint32_t config_mmds_address(const struct vm_config *config, const char *iface_id);

/* The rules that the field tables cannot state. Requests and snapshots both pass through here. */
must_check int config_check(const struct vm_config *config, struct err *e);
