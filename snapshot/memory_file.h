/* The memory file: guest RAM in address order, with no header and no gap for holes. */
#pragma once

#include "snapshot/output.h"

/* @is_anonymous says that no file backs @ram, so a page that was never touched is zero. */
must_check int memory_file_write(struct output *out, const uint8_t *ram, uint64_t size,
				 bool is_anonymous, struct err *e);

/* Maps the file over @ram, privately and lazily. @fd must stay open while the VM lives. */
must_check int memory_file_map(int fd, uint64_t file_size, uint8_t *ram, uint64_t size,
			       struct err *e);
