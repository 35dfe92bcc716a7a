/* What a service and a gateway do as processes. */
#pragma once

#include "service/util.h"

/* Before any thread. Returns a descriptor for the signals that ask us to stop. */
int daemon_prepare(struct err *e);
/* Whether systemd runs it as a service, whose standard output others may read in the journal. */
bool daemon_is_under_systemd(void);
/* Tells the operator and systemd that it serves. Takes @details, for the log. */
void daemon_announce(json_t *details);
/* Takes the signal, if one has come, and returns the deadline for what is under way. */
uint64_t daemon_begin_drain(int signal_fd);
/* A second signal cuts it short. */
void daemon_await_calls(int signal_fd, uint64_t deadline);
/* Other threads still run, so nothing is torn down. */
_Noreturn void daemon_exit(int status);
