/*
 * A store's SSH host key. The transport is a pipe, so the key protects nothing, but clients insist
 * on one, and warn when it changes.
 */
#pragma once

#include "base/err.h"
#include "cli/ssh/libssh.h"

#define HOST_KEY_DIR "ssh" /* in the store */
#define KNOWN_HOSTS "known_hosts"
#define HOST_KEY_ALIAS "wick"

/* Makes the key if it is missing or damaged, and lists it in KNOWN_HOSTS. */
ssh_key host_key_load(struct err *e);
