/* Session tokens for the metadata service. Each is its own expiry and a MAC, so none is stored. */
#pragma once

#include "base/err.h"

#define MMDS_TOKEN_LEN 48

struct mmds_key {
	uint8_t secret[16];
	uint64_t made_at; /* expiries count from here, and so don't give away the host's uptime */
};

must_check int mmds_key_make(struct mmds_key *key, uint64_t now, struct err *e);

void mmds_token_make(const struct mmds_key *key, uint64_t expiry, char token[MMDS_TOKEN_LEN + 1]);
bool mmds_token_is_valid(const struct mmds_key *key, const char *token, size_t len, uint64_t now);
