/* The subcommands of wick-ssh, and what they share. */
#pragma once

#include "cli/subcommand_options.h"

#define HOST_SUFFIX ".wick"	    /* makes a host name of a sandbox's id */
#define DEFAULT_USER "wick-default" /* stands for the sandbox's own user */

extern const struct subcommand ssh_command, ssh_config_command, ssh_proxy_command;
