/* Checks each reply, and keeps what later requests need of it. */
#pragma once

#include "tests/fuzz/files/guest.h"
#include "tests/fuzz/files/script.h"

extern struct known {
	struct {
		uint64_t id, handle;
	} nodes[NODES];
	struct buffer changes; /* that the agent has yet to replay */
} known;

void require_no_secret(const uint8_t *bytes, size_t len);
void check_reply(const struct call *call, const uint8_t *bytes, size_t len);
