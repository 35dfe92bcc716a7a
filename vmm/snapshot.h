/* Saving a microVM, and restoring one in two steps. */
#pragma once

#include "vmm/vmm.h"

enum snapshot_type { SNAPSHOT_FULL, SNAPSHOT_DIFF };
enum backend_type { BACKEND_FILE, BACKEND_UFFD };

struct snapshot_create {
	char *snapshot_path;
	char *mem_file_path;
	enum snapshot_type snapshot_type;
	struct field_list drive_overrides; /* of a fork */
};

struct snapshot_prepare {
	char *snapshot_path, *mem_file_path, *working_set_path;
};

struct memory_backend {
	enum backend_type backend_type;
	char *backend_path;
};

struct drive_override {
	char *drive_id;
	char *path_on_host;
	struct field_list layers; /* items is NULL if the saved layers stay */
	/* Only in a load. */
	char *reserve_path;
	bool skip_base_check;
};

struct network_override {
	char *iface_id;
	char *host_dev_name;
};

struct vsock_override {
	char *uds_path, *calls_to;
};

struct snapshot_load {
	char *snapshot_path; /* NULL: the one that was prepared */
	struct memory_backend *mem_backend;
	char *mem_file_path;
	bool track_dirty_pages, enable_diff_snapshots;
	char *working_set_path;
	bool record_working_set;
	bool resume_vm;
	bool clock_realtime;
	unsigned huge_pages; /* 0 for those of the snapshot, or else 1 + an enum huge_pages */
	struct vsock_override *vsock_override;
	struct field_list drive_overrides, network_overrides;
	struct field_list parents; /* of struct snapshot_files_ref, oldest first */
};

static inline bool snapshot_load_has_server(const struct snapshot_load *request)
{
	return request->mem_backend && request->mem_backend->backend_type == BACKEND_UFFD;
}

extern const struct schema snapshot_create_schema, snapshot_fork_schema;
extern const struct schema snapshot_prepare_schema, snapshot_load_schema;

void snapshot_visit_config(struct visitor *v, struct vm_config *config);

/* Gives the format version of a state file, even of one that this release cannot load. */
must_check int snapshot_describe(const char *path, uint32_t *version, struct err *e);

/* Needs a paused microVM, which stays paused. */
must_check int snapshot_create(struct vmm *vmm, const struct snapshot_create *request,
			       const struct passed_fds *passed, struct err *e);

/* Saves a running microVM, pausing it only for the last changes and to swap its drives. */
must_check int snapshot_fork(struct vmm *vmm, const struct snapshot_create *request,
			     const struct passed_fds *passed, uint64_t *paused_ns, struct err *e);

/* Makes the VM, vCPUs, threads and filters that a state file calls for, and perhaps maps RAM. */
must_check int snapshot_prepare(struct vmm *vmm, const struct snapshot_prepare *request,
				const struct passed_fds *passed, struct err *e);

/* Prepares unless that was done, maps RAM and applies the state. A failure cannot be undone. */
must_check int snapshot_load(struct vmm *vmm, const struct snapshot_load *request,
			     const struct passed_fds *passed, struct err *e);

/* Writes the memory file of a chain's last snapshot. @paths alternate state and memory files. */
must_check int snapshot_merge(const char *output, char *const *paths, size_t count,
			      bool first_is_merged, struct err *e);

must_check int snapshot_override(struct vm_config *config, const struct snapshot_load *request,
				 struct err *e);
