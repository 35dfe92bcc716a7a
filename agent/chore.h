/* The commands that the agent does itself, in a child. protocol.h lists them. */
#pragma once

#include "agent/user.h"

must_check int chore_do(char **arguments, const struct user *user, struct err *e);
