/* The state file: a fixed header, then tagged sections. docs/formats.md describes it. */
#pragma once

#include "base/net/unix_socket.h"
#include "snapshot/visitor.h"

#define STATE_VERSION 1
#define STATE_FILE_MAX (64 * MiB) /* a diff of 1 TiB has a page list of 32 MiB */

struct state_file {
	uint32_t version;
	uint32_t machine; /* the architecture, as an ELF e_machine */
	struct buffer body;
};

void state_file_free(struct state_file *file);
#define scoped_state_file scoped(state_file_free) struct state_file

/* Reads a file of @size bytes, and refuses one that is damaged or not for @machine. */
must_check int state_file_read(struct state_file *file, int fd, uint64_t size, uint32_t machine,
			       struct err *e);
must_check int state_file_open(struct state_file *file, const char *ref,
			       const struct passed_fds *passed, uint32_t machine, struct err *e);
must_check int state_file_write(const struct state_file *file, int fd, struct err *e);

static inline struct visitor state_file_visitor(struct state_file *file, bool loading,
						struct err *e)
{
	return (struct visitor){
		.loading = loading, .version = file->version, .body = &file->body, .e = e
	};
}
