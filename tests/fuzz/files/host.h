/* The host's folders, and what its user does to them. */
#pragma once

#include "tests/fuzz/rig/input.h"

/* The guest's own bytes never have a slash, so it can know these only from a leak. */
#define OUTSIDE_TEXT "/canary/"
#define HIDDEN_TEXT "/hidden/"
#define SECRET_TEXT "/secret/"
/* The modification time, in seconds, of the hidden files that the guest must not change. */
#define HIDDEN_MTIME 1234567891

#define EXCLUDES "private\nsub/*.log"
#define INCLUDES "shown.env"
#define LISTED_HOOK "scripts/pre-commit"

/* The first has each mount's source under its index, and the second lies beside it. */
const char *host_sources(void);
const char *host_outside(void);
int host_open_source(unsigned mount, int flags);

void host_begin(void);
void host_end(void);

void host_act(struct input *in);
/* Puts a link to the outside in place of a folder, or the folder back. */
void host_swap(unsigned mount, const char *path);
/* As the keeper would, with the password kept. */
void host_change_config(const char *path, bool removes);
