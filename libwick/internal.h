/* What the library's files share. They use nothing of base/, whose allocators exit. */
#pragma once

#include <stdbool.h>

#include "libwick/protocol.h"
#include "libwick/wick.h"

struct wick {
	int fork_server;
};

struct wick_sandbox {
	struct wick *wick;
	int dir, lease;
	char id[sizeof(((struct reply *)NULL)->id)];
};

struct request {
	int fds[REQUEST_FDS_MAX]; /* borrowed, but for REQUEST_FILE and the working folder */
	size_t fd_count;
	int working_dir;
	int error; /* the first errno; later calls then do nothing */
};

/* The prefix keeps these apart from a program's own names when it links statically. */
void wickp_begin(struct request *request, const char *action);
void wickp_text(struct request *request, const char *key, const char *text);
void wickp_list(struct request *request, const char *key, const char *const *strings);
void wickp_number(struct request *request, const char *key, uint64_t number);
void wickp_fd(struct request *request, const char *key, int fd);
void wickp_working_dir(struct request *request);
void wickp_spec(struct request *request, const struct wick_spec *given);
/* Copies a caller's struct, which may be NULL or of another release, into a zeroed one of ours. */
void wickp_copy_struct(struct request *request, void *ours, size_t size, const void *theirs);
void wickp_end(struct request *request);

/* The reply will come from @reply_socket. Sets errno on failure. */
int wickp_send(struct wick *wick, const struct request *request, int reply_socket);
/* Ends the request. */
struct wick_job *wickp_start(struct wick *wick, struct request *request);

/* Returns 1 for a reply of success, 0 if no reply has come yet, and otherwise -1. */
int wickp_receive(struct wick *wick, int fd, struct wick_result *result, struct wick_error *error);
/* Returns -1. The cause is errno. */
int wickp_fail(struct wick_error *error, const char *action);
