/*
 * The metadata service: a JSON document that the host sets and the guest reads over HTTP. The I/O
 * loop's lock guards it.
 */
#pragma once

#include "base/buffer.h"
#include "devices/config.h"
#include "devices/net/mmds_token.h"

#define MMDS_DEPTH_MAX 127
#define MMDS_REQUEST_MAX 2500

struct mmds {
	json_t *data; /* NULL until it is set */
	uint64_t size_max;
	enum mmds_version version;
	bool imds_compat;
	struct mmds_key key;
};

/* Both leave the data as it was if they fail. Going over the size is ERR_TOO_LARGE. */
must_check int mmds_put(struct mmds *mmds, json_t *data, struct err *e);
/* A merge patch (RFC 7396). */
must_check int mmds_patch(struct mmds *mmds, json_t *patch, struct err *e);

/* Follows a JSON pointer (RFC 6901), in which empty segments don't count. NULL: no such value. */
json_t *mmds_find(const struct mmds *mmds, const char *path);

/*
 * Answers the request that @bytes begin with, and returns its length. Returns 0 if it is not whole
 * yet, and -1 if it was so malformed that nothing after it can be read.
 */
int mmds_answer(const struct mmds *mmds, const char *bytes, size_t len, struct buffer *reply);
