/* The memory file: guest RAM in address order, with no header and no gap for holes. */
#pragma once

#include "snapshot/output_file.h"

/* What a page of RAM that is not resident may be. */
enum absent_page {
	ABSENT_UNKNOWN, /* it may come from a file or a page server */
	ABSENT_ZERO_OR_SWAPPED,
	ABSENT_ZERO, /* a huge page, which reading would take from the host's pool */
};

must_check int memory_file_write(struct output *out, const uint8_t *ram, uint64_t size,
				 enum absent_page absent, struct err *e);

/* Writes only the listed pages. A file of the right size keeps the rest of its content. */
must_check int memory_file_write_pages(struct output *out, const uint8_t *ram, uint64_t size,
				       const uint8_t *pages, enum absent_page absent,
				       struct err *e);

/* Stands in for a log of dirty pages: a list of those that may have been written. Free it. */
uint8_t *memory_pages_in_use(const uint8_t *ram, uint64_t size, bool can_be_swapped);

/* Checks a file's size, and keeps it from being overwritten for as long as @fd is open. */
must_check int memory_file_lock(int fd, uint64_t file_size, uint64_t size, struct err *e);
/* Maps part of the file over the same part of @ram, privately and lazily. Sets errno on failure. */
must_check int memory_file_map_range(int fd, uint8_t *ram, uint64_t start, uint64_t len);
/* Locks the file and maps all of it. */
must_check int memory_file_map(int fd, uint64_t file_size, uint8_t *ram, uint64_t size,
			       struct err *e);

/* A range of RAM, in bytes. Start from a zeroed run. */
struct page_run {
	uint64_t start, len;
};

/* Finds the next run of pages whose bit is set. */
bool page_run_next(struct page_run *run, const uint8_t *pages, uint64_t ram_size);
