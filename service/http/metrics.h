/* Prometheus metrics. None names a tenant or a sandbox, and no label is a client's text. */
#pragma once

#include "service/http/server.h"

void metrics_count_request(const char *route, int status, uint64_t us);
void metrics_print_gauge(struct buffer *to, const char *name, const char *help, uint64_t value);
/* The keys of @values are the values of @label; or if that is NULL, whole sets of labels. */
void metrics_print_family(struct buffer *to, const char *name, const char *type, const char *help,
			  const char *label, json_t *values);
/* Adds the metrics of requests to what the handler has printed, and replies. */
int metrics_reply(struct request *req);
