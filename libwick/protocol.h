/*
 * How libwick talks to its fork server, a wick-keeper that forks a worker for each job. A program
 * may hold an older library, so keys and members are only ever added.
 *
 * Each job is one message on a SOCK_SEQPACKET socket, so threads need no lock. It passes the job's
 * own socket, a file of "key=value" strings that end in NUL, and the descriptors that those name by
 * their index. The worker takes a struct signalfd_siginfo for each signal, and sends one reply.
 * A message without descriptors asks for a sweep of the store.
 */
#pragma once

#include <stdint.h>

#define FORK_SERVER_MODE "porter" /* followed by the store's folder, or by nothing */
#define FORK_SERVER_FD 3
#define SANDBOX_SOCKET "control" /* is in the folder of a sandbox whose keeper will sweep it */

enum { JOB_SOCKET, JOB_REQUEST };
#define JOB_FDS_MAX 8
/* What a reply that brings a sandbox passes. One that is kept has no lease. */
enum { REPLY_DIR, REPLY_LEASE, REPLY_FDS_MAX };

struct job_reply {
	int32_t has_failed, error_code;
	int32_t exit_status, state, has_booted, host_port;
	uint64_t duration_us, peak_memory_bytes;
	char reason[16], id[64];
	char message[1024];
};
