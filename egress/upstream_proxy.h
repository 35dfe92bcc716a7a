/* Finds the host's own HTTP proxy, which http_proxy, https_proxy and no_proxy configure. */
#pragma once

#include "proto/host_pattern.h"

#define HTTP_PORT 80 /* for this port, a proxy takes absolute URLs instead of CONNECT */

struct upstream_proxy {
	struct target target;
	char *headers; /* the credentials, or ""; NULL for a direct connection */
};

/* The caller frees the headers whatever the result. No error shows the credentials. */
must_check int upstream_proxy_find(struct upstream_proxy *upstream, const struct target *target,
				   struct err *e);
/* Returns http_proxy's USER:PASSWORD, which a response could echo to the guest; or NULL. */
char *upstream_proxy_http_credentials(void);
