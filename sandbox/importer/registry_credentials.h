/* Finds the credentials that "docker login", "podman login" or "skopeo login" has stored. */
#pragma once

#include "base/err.h"

/* Sets @basic to the Base64 of "user:password", or to NULL if there is none for @registry. */
must_check int credentials_find(const char *registry, char **basic, struct err *e);
