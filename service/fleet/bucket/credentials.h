/* The bucket's credentials. They are renewed while the program runs. aws.h gives their form. */
#pragma once

#include "service/util.h"

/* Finds the first source in the chain that has any. */
must_check int credentials_open(struct err *e);
/* Returns the present ones, and first renews them if that is due. */
json_t *credentials_get(void);
/* After a server has refused some. Returns 1 if there are others now, and 0 if not. */
must_check int credentials_replace(json_t *refused, struct err *e);
