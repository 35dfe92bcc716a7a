/* Tells from a guest's first bytes what it speaks, and which server a TLS hello names. */
#pragma once

#include "proto/host_pattern.h"

#define SNIFF_MAX (64 * KiB) /* so many bytes always decide it */

enum protocol {
	PROTOCOL_UNDECIDED,
	PROTOCOL_TLS_BEGUN,
	PROTOCOL_TLS,
	PROTOCOL_BROKEN_TLS,
	PROTOCOL_HTTP,
	PROTOCOL_OTHER,
};

/* @server_name is empty if a hello has none. */
enum protocol sniff(const uint8_t *bytes, size_t len, char server_name[HOST_NAME_SIZE]);

/* Servers take more for HTTP than sniff() does, so the first line of anything else is watched. */
struct first_line {
	bool has_begun, has_ended;
	size_t matched;
};

/* Whether the line, with these further bytes, has an HTTP version in it. */
bool first_line_is_http(struct first_line *line, const uint8_t *bytes, size_t len);
