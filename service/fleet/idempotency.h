/*
 * Makes an Idempotency-Key hold for the whole fleet. A node finds the sandbox of an earlier request
 * only among its own, so the bucket records which node holds each key.
 */
#pragma once

#include "service/fleet/ownership.h"

#define IDEMPOTENCY "idempotency/" /* then DAY/HASH */

/* At a gateway: moves the holder of the request's key to the front of @peers. */
must_check int idempotency_sort_nodes(const struct request *req, json_t *peers, struct err *e);
/* At a node: handles a create, unless another node holds its key. */
must_check int idempotency_create(struct node *node, struct request *req, struct err *e);
/* At a node that has adopted a sandbox: takes over the key that created it. */
must_check int idempotency_adopt(struct node *node, const struct instance *inst, struct err *e);
