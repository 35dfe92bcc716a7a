/* The stream of frames to and from the monitor. */
#pragma once

#include "fs/request.h"

must_check int connection_open(struct err *e);
void connection_close(void);

/* @result is the number of @bytes, or a negative errno. */
void connection_reply(const struct reply_address *address, int result, const void *bytes);
/* Replies with up to @len bytes of a file, which must fit, and without copying them. */
void connection_reply_file(const struct reply_address *address, int fd, uint64_t offset,
			   size_t len);
