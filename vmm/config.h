/* A microVM's whole configuration. A snapshot stores it in the shape of a config file. */
#pragma once

#include "devices/config.h"

#define VCPUS_MAX 32
#define MEMORY_MIB_MAX (1024 * 1024)
#define VIRTIO_DEVICES_MAX 17
#define CMDLINE_MAX 2048 /* with its NUL */

enum huge_pages { HUGE_PAGES_NONE };
enum cpu_template { CPU_TEMPLATE_NONE };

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

struct vm_config {
	struct machine_config *machine;
	struct boot_source *boot;
	struct field_list drives; /* in the guest's order */
	struct vsock_config *vsock;
};

extern const struct schema machine_schema, boot_source_schema, vm_schema;

static inline struct drive_config *config_drive(const struct vm_config *config, size_t index)
{
	return (struct drive_config *)config->drives.items + index;
}

/* Returns the drive's index, or the number of drives if there is none with this id. */
size_t config_find_drive(const struct vm_config *config, const char *id);
size_t config_device_count(const struct vm_config *config);

/* The rules that the field tables cannot state. Requests and snapshots both pass through here. */
must_check int config_check(const struct vm_config *config, struct err *e);
