/* What the audit trail records of a command. */
#pragma once

#include "sandbox/exec/session.h"

/* Also refuses a command that holds a secret's value. After a failure, the command must not run. */
must_check int audit_command_start(struct exec_session *session, const struct command_spec *command,
				   struct err *e);
/* @failure may be NULL. */
void audit_command_end(struct exec_session *session, const struct exec_result *result,
		       const struct err *failure);
