/* Prometheus metrics. None names a tenant or a sandbox, and no label is a client's text. */
#pragma once

#include "service/util.h"

void metrics_count_request(const char *route, int status, uint64_t us);
void metrics_count_event(const char *event);
void metrics_print(struct buffer *to);
/* A gateway has only these. */
void metrics_print_requests(struct buffer *to);
void metrics_print_nodes(struct buffer *to, json_t *states, json_t *warm);
