/* Moves a command's streams and signals between its session and the caller's descriptors. */
#pragma once

#include "sandbox/exec/session.h"

void descriptors_open(struct exec_session *session);
/* The size of the first of them that is a terminal, if the command wants one. */
struct agent_window descriptors_window(const struct exec_session *session);
/* Sets the streams' entries and POLL_INTERRUPTION, for the two functions that follow. */
void descriptors_choose_events(struct exec_session *session, struct pollfd *fds);
must_check int descriptors_read(struct exec_session *session, const struct pollfd *fds,
				struct err *e);
must_check int descriptors_write(struct exec_session *session, const struct pollfd *fds,
				 struct err *e);
