/*
 * How libwick talks to its fork server, a wick-keeper that forks a worker for each request. A
 * program may hold an older library, so keys and members are only ever added.
 *
 * Each request is one message on a SOCK_SEQPACKET socket, so threads need no lock. It passes a
 * socket of its own, a file of "key=value" strings that end in NUL, and the descriptors that those
 * name by their index. The worker reads a struct signalfd_siginfo for each signal, and sends one
 * reply. A message without descriptors asks for a garbage collection in the store.
 */
#pragma once

#include <stdint.h>

#define FORK_SERVER_MODE "porter" /* followed by the store's folder, or by nothing */
#define FORK_SERVER_FD 3
#define SANDBOX_SOCKET "control" /* is in the folder of a sandbox whose keeper will remove it */

enum { REQUEST_SOCKET, REQUEST_FILE };
#define REQUEST_FDS_MAX 8
/* What a reply that brings a sandbox passes. A kept sandbox has no lease. */
enum { REPLY_DIR, REPLY_LEASE, REPLY_FDS_MAX };

struct reply {
	int32_t has_failed, error_code;
	int32_t exit_status, state, has_booted, host_port;
	uint64_t duration_us, peak_memory_bytes;
	char reason[16], id[64];
	char message[1024];
};
