/* Detects the protocol from a guest's first bytes, and reads the SNI of a TLS ClientHello. */
#pragma once

#include "proto/host_pattern.h"

#define SNIFF_MAX (64 * KiB) /* this many bytes always decide the protocol */

enum protocol {
	PROTOCOL_UNDECIDED,
	PROTOCOL_TLS_BEGUN,
	PROTOCOL_TLS,
	PROTOCOL_BROKEN_TLS,
	PROTOCOL_HTTP,
	PROTOCOL_OTHER,
};

/* @server_name is left empty unless a ClientHello has one. */
enum protocol sniff(const uint8_t *bytes, size_t len, char server_name[HOST_NAME_SIZE]);

/* Servers accept more as HTTP than sniff() does, so any other stream's first line is scanned. */
struct first_line {
	bool has_begun, has_ended;
	size_t matched;
};

/* Scans further bytes, and returns whether the line contains an HTTP version. */
bool first_line_is_http(struct first_line *line, const uint8_t *bytes, size_t len);
