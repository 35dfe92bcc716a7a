/*
 * A file that a snapshot writes. It is written under a temporary name and renamed into place. One
 * that cannot be replaced that way is written in place, unless a running VM has locked it.
 */
#pragma once

#include <sys/stat.h>

#include "base/net/unix_socket.h"

struct output {
	int fd;
	bool is_device;	   /* so it has old content, and neither holes nor a size to set */
	uint64_t old_size; /* when writing in place */
	int dir_fd;
	char *name, *temporary_name; /* within dir_fd; NULL when writing in place */
	dev_t device;		     /* with inode: the file, or else its folder */
	ino_t inode;
};

#define OUTPUT_INIT { .fd = -1, .dir_fd = -1 }

/* Removes what was not published. */
void output_close(struct output *out);
#define scoped_output scoped(output_close) struct output

/* Opening changes nothing that exists. */
must_check int output_open(struct output *out, const char *ref, const struct passed_fds *passed,
			   struct err *e);
/* As output_open(), but a file that has @size bytes already is merged into, in place. */
must_check int output_open_to_merge(struct output *out, const char *ref,
				    const struct passed_fds *passed, uint64_t size, struct err *e);

static inline bool output_is_in_place(const struct output *out)
{
	return !out->name;
}

bool output_same(const struct output *a, const struct output *b);

/* Makes the file @size bytes of zeros, unless it is a device. */
must_check int output_reset(struct output *out, uint64_t size, struct err *e);
/* Gives up what the file held, ahead of publishing. */
must_check int output_discard_old(struct output *out, struct err *e);
must_check int output_sync(struct output *out, struct err *e);
must_check int output_publish(struct output *out, struct err *e);

/* Keeps a file from being written in place for as long as @fd is open. */
must_check int output_lock_for_reading(int fd, struct err *e);
