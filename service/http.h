/* Serves calls with libmicrohttpd. */
#pragma once

#include "service/common.h"

/* Returns the socket, and gives the address with the port that it has got. */
int http_listen(const char *address, char **bound, struct err *e);
must_check int http_start(int listener, struct err *e);
size_t http_calls_open(void);
/* Ends what a call's upgrade() has taken over. */
void http_end_upgrade(void *handle);
