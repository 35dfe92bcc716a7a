/* The actions of the SSH helper. proto/ssh_helper.h specifies them. */
#pragma once

#include "base/err.h"

/* @argv follows the action's name, and has the right length. Returns the exit status, or -1. */
typedef int action_fn(char **argv, struct err *e);

action_fn shell_run, shell_find_program, sftp_serve, connect_and_relay;
