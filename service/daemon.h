/* What the service and the gateway do as processes: signals, systemd, draining and exit. */
#pragma once

#include "service/http/server.h"

/* Call this before any thread starts. Returns a signalfd for the signals that stop the process. */
int daemon_prepare(struct err *e);
/* Under systemd, others may read standard output in the journal. */
bool daemon_is_under_systemd(void);
/* Tells the operator and systemd that the server is ready. Takes @details, for the log. */
void daemon_announce(const struct http_server *server, json_t *details);
/* For the main thread. Reaps orphans until a signal is pending. */
void daemon_await_stop(int signal_fd);
/* Consumes the pending signal, and returns the deadline for the open requests. */
uint64_t daemon_begin_drain(struct http_server *server, int signal_fd);
/* A second signal ends the wait. */
void daemon_await_requests(const struct http_server *server, int signal_fd, uint64_t deadline);
/* Other threads still run, so nothing is torn down. */
_Noreturn void daemon_exit(const struct http_server *server, int status);
