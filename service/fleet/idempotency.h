/*
 * Makes an Idempotency-Key hold for the whole fleet. A node finds the sandbox of an earlier request
 * only among its own, so the bucket records which node answers for each key.
 */
#pragma once

#include "service/core/instance.h"
#include "service/http/request.h"

#define IDEMPOTENCY "idempotency/" /* then DAY/HASH */

/* At a gateway: moves the node that answers for the call's key to the front of @nodes. */
must_check int idempotency_sort_nodes(const struct request *req, json_t *nodes, struct err *e);
/* At a node: calls @create, unless another node answers for the call's key. */
must_check int idempotency_create(struct request *req, request_fn *create, struct err *e);
/* At a node that has taken a sandbox over: it now answers for the key that made it. */
must_check int idempotency_adopt(const struct instance *inst, struct err *e);
