/* The bucket's credentials, which are renewed while the program runs. aws.h gives their form. */
#pragma once

#include "service/util.h"

/* Finds the first source in the chain that has any. */
must_check int credentials_open(struct err *e);
/* Returns the current credentials, and first renews them if that is due. */
json_t *credentials_get(void);
/* Call this when a server has refused some. Returns 1 if there are others now, and 0 if not. */
must_check int credentials_replace(json_t *refused, struct err *e);
