/* The commands that run in a guest before it is saved. */
#pragma once

#include "sandbox/keeper/vm.h"

#define RECIPE_START_LOG "/tmp/wick-start.log"
#define RECIPE_TIMEOUT_S 3600

/* For /bin/sh: starts $0 in the background, and waits until $1 succeeds. */
extern const char recipe_start_script[];

/* Waits for the agent, and leaves what most commands need in the page cache. */
must_check int recipe_warm_up(struct vm *vm, struct err *e);

/* Has the guest trust the file @certificates. */
must_check int recipe_trust(struct vm *vm, int certificates, struct err *e);

bool recipe_has_commands(json_t *settings);
/* Runs a template's "setup", "start" and "ready". An image has none. */
must_check int recipe_follow(struct vm *vm, json_t *settings, int certificates, int output_fd,
			     struct err *e);
