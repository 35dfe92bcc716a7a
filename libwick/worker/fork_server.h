/* Forks a worker for each request of one program's libwick. libwick/protocol.h is its interface. */
#pragma once

/* A worker has the request's descriptors from this number on. */
#define WORKER_FIRST_FD 3

/* Returns an exit status. @home may be NULL. */
int fork_server_run(const char *home);
/* In a worker: runs the action that its request names, and replies. */
void worker_run_action(void);
