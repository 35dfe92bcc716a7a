/*
 * A large workspace is an overlay on a stock of the host's files. What has changed is then known
 * without a look at the rest.
 */
#pragma once

#include "guest/agent/builtin.h"

builtin_fn stock_add, stock_remove;

/* The first time, and after a boot. */
must_check int stock_begin_overlay(struct err *e);
must_check int stock_mount(struct err *e);

bool stock_has_overlay(void);
must_check int stock_check_mounted(struct err *e);
/* Prepares stock_is_untouched(). Returns false if that cannot tell, as with a mount beneath. */
bool stock_survey(void);
/* Whether @path, and all beneath it, is as in the stock. */
bool stock_is_untouched(void *context, const char *path);
