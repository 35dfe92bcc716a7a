/*
 * Diff snapshots. Each state file says which pages its memory file holds and which snapshot it
 * follows, so a chain does not depend on the holes in its files, and cannot be put together
 * wrongly.
 */
#pragma once

#include "base/net/unix_socket.h"
#include "snapshot/visitor.h"

#define MEMORY_CHAIN_MAX 64

struct snapshot_id {
	uint8_t bytes[16];
};

struct memory_info {
	struct snapshot_id id, parent; /* the parent is zero if the guest had booted */
	uint64_t size;
	uint32_t page_size;
	bool is_diff;
	const uint8_t *pages;	/* of a diff: a bit for each page. Borrowed */
	bool is_from_dirty_log; /* so the page list is exact. This is not saved here */
};

/* A state file's first section. */
void memory_info_visit(struct visitor *v, struct memory_info *info);

struct snapshot_files_ref {
	char *snapshot_path, *mem_file_path;
	bool is_merged; /* a diff whose memory file is whole, and so may come first */
};

/* Builds RAM from memory files, oldest first. They stay open for as long as the process lives. */
struct memory_chain {
	uint8_t *ram;
	uint64_t size;
	size_t length, mappings;
	struct snapshot_id last;
};

/* The first file must be whole. Each later one must be a diff of the one before. */
must_check int memory_chain_add(struct memory_chain *chain, const struct memory_info *info,
				const char *memory_ref, const struct passed_fds *passed,
				struct err *e);
/* As memory_chain_add(), from a state file. If the chain has no RAM yet, this maps some. */
must_check int memory_chain_add_files(struct memory_chain *chain,
				      const struct snapshot_files_ref *files, uint32_t machine,
				      const struct passed_fds *passed, struct err *e);
