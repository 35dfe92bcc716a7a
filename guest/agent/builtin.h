/* The commands that the agent does itself. proto/agent.h lists them. */
#pragma once

#include "guest/agent/user.h"

/* @arguments are those after the builtin's name, and as many as it takes. */
typedef int builtin_fn(char **arguments, const struct user *user, struct err *e);

must_check int builtin_do(char **arguments, const struct user *user, struct err *e);
