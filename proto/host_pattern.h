/* Parses the hosts that a guest asks to reach, and the patterns that rules have for them. */
#pragma once

#include "base/err.h"
#include "proto/address.h"

#define HOST_NAME_SIZE 256
#define PORT_RANGES_MAX 64
#define HOST_LOOPBACK_NAME "host.wick.internal" /* stands for the host's 127.0.0.1 */

struct host {
	char name[HOST_NAME_SIZE]; /* in lower case, without a final dot; or the address as text */
	bool is_address;
	struct address address;
};

/* An IPv6 address may have brackets. The caller adds context to an error. */
must_check int host_parse(struct host *host, const char *text, size_t len, struct err *e);
/* Whether the URL authority @text names @host, in any spelling, with or without a port. */
bool host_is_authority(const struct host *host, const char *text, size_t len);

struct target {
	struct host host;
	uint16_t port; /* 0 for a lookup */
};

#define TARGET_TEXT_SIZE (HOST_NAME_SIZE + sizeof("[]:65535"))
/* Returns HOST:PORT as a rule would spell it. */
const char *target_format(const struct target *target, char text[TARGET_TEXT_SIZE]);

struct pattern {
	enum { PATTERN_PUBLIC, PATTERN_SUBDOMAINS, PATTERN_NAME, PATTERN_RANGE } kind;
	char name[HOST_NAME_SIZE];
	struct range range;
	struct {
		uint16_t first, last;
	} ports[PORT_RANGES_MAX];
	size_t port_count; /* 0: all */
};

/* Parses HOST[:PORTS]. An error quotes the part that is wrong. */
must_check int pattern_parse(struct pattern *pattern, const char *text, struct err *e);
must_check int range_parse(struct range *range, const char *text, struct err *e);

bool pattern_has_port(const struct pattern *pattern, uint16_t port);
/* PATTERN_PUBLIC matches any host here: the caller must check that its address is public. */
bool pattern_matches(const struct pattern *pattern, const struct target *target);
