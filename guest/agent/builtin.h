/* The commands that the agent does itself. proto/agent.h lists them. */
#pragma once

#include "guest/agent/user.h"

/* @arguments are those after the chore's name, and as many as it takes. */
typedef int chore_fn(char **arguments, const struct user *user, struct err *e);

must_check int chore_do(char **arguments, const struct user *user, struct err *e);
