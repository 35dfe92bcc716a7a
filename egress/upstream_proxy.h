/* A company's HTTP proxy, as the usual variables name it. */
#pragma once

#include "proto/host_pattern.h"

#define CHAIN_PLAIN_PORT 80 /* which such proxies take requests for, and no CONNECT */

struct chain {
	struct target proxy;
	char *headers; /* with its credentials; NULL if the way is direct */
};

/* Free the headers whatever the result. No error repeats the credentials. */
must_check int chain_find(struct chain *chain, const struct target *target, struct err *e);
/* The USER:PASSWORD that goes with requests whose answers the guest sees; or NULL. */
char *chain_plain_credentials(void);
