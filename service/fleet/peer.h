/*
 * Calls to a node. A node is an object with its "address", and where they are known what its status
 * gives: "name", "tag", "is_ready", "is_draining", "free_mib" and "warm". Failures here name it.
 */
#pragma once

#include "service/http/upstream.h"

#define TENANT_HEADER FLEET_HEADER "Tenant"   /* whose key the gateway takes it for */
#define INTERNAL_HEADER FLEET_HEADER "Errand" /* marks a call that is no client's */
/* On a kill of a sandbox that sleeps in the bucket: the node ends it there, and fetches nothing. */
#define IN_BUCKET_HEADER FLEET_HEADER "In-Bucket"
/* On a failure of the node's own: its status, or this if the node does not have the sandbox. */
#define FAULT_HEADER FLEET_HEADER "Fault"
#define FAULT_ABSENT "absent"

#define TAKE_TIMEOUT_NS (900 * NS_PER_S) /* for a node to fetch a sandbox */

/* Gives an unused upstream a connection, and ends @head. */
must_check int peer_begin(struct upstream *upstream, json_t *node, struct buffer *head,
			  struct err *e);
/* Frees the upstream, and keeps the connection if it can serve again. */
void peer_end(struct upstream *upstream, json_t *node);

/* Reads the answer whole. One that is no success becomes a failure with its status. */
json_t *peer_take_json(struct upstream *upstream, struct err *e);

/* Asks for a route of node.c. */
json_t *peer_request(json_t *node, const char *method, const char *path, uint64_t timeout_ns,
		     struct err *e);
/* So that it frees the files and stops listing the sandbox. It would find out by itself too. */
void peer_notify_moved(json_t *node, const char *id);
/* Returns the node as it is now. */
json_t *peer_probe(json_t *node, struct err *e);
