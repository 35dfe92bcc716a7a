/* Supervises a guest's wick-fs. For a sandbox without mounts, each of these does nothing. */
#pragma once

#include "base/timer.h"
#include "proto/file_server.h"
#include "sandbox/keeper/vm_requests.h"

struct file_server {
	const struct record *record; /* NULL without mounts */
	struct vm *vm;
	/* The server's events have a loop of their own, to be served while the keeper waits too. */
	struct loop loop;
	struct watch in_keepers_loop, control;
	struct timer restart;
	uint64_t next_start;

	int table, store[2];	    /* what outlives a server */
	int volumes[FS_MOUNTS_MAX]; /* their locks */
	struct source_id {
		uint64_t dev, ino;
	} sources[FS_MOUNTS_MAX]; /* that the server was started with; zero if one was missing */

	int cgroup_parent; /* borrowed; or -1 */
	struct cgroup *cgroup;
	pid_t pid;
	int requests; /* the monitor's end, until the monitor has it */
	int stderr_fd;
	bool is_connected;  /* once, so a new server must be connected too */
	uint32_t awaited;   /* an enum fs_message_type; or 0 */
	struct err failure; /* of what was awaited */
};

/* Starts the server, and fails if a source has gone. A zeroed struct can only be closed. */
must_check int file_server_open(struct file_server *server, const struct record *record,
				struct vm *vm, struct loop *loop, int cgroup_parent, struct err *e);
must_check int file_server_await_ready(struct file_server *server, struct err *e);
/* Needs a microVM that has started. */
must_check int file_server_connect(struct file_server *server, struct err *e);

/* Makes the file for @next's newest memory. Then no request is served until the second call. */
must_check int file_server_save(struct file_server *server, const struct record *next,
				struct err *e);
void file_server_go_on(struct file_server *server);

/* To be turned during any wait for the guest. It is NULL without mounts. */
struct loop *file_server_loop(struct file_server *server);

/* The second waits for the end, and so releases the guest's locks. */
void file_server_ask_to_end(struct file_server *server);
void file_server_close(struct file_server *server);
