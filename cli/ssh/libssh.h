/* libssh's server API, without its oldest names, such as buffer_free(), which clash with ours. */
#pragma once

#define LIBSSH_LEGACY_0_4 /* despite its name, this leaves them out */
#include <libssh/callbacks.h>
#include <libssh/server.h>
