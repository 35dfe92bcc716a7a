/*
 * Requests to a node. A peer is an object with the node's "address", and where they are known the
 * members of its status: "name", "tag", "is_ready", "is_draining", "free_mib" and "warm".
 */
#pragma once

#include "service/http/upstream.h"

#define TENANT_HEADER FLEET_HEADER "Tenant"   /* whose key the gateway believes it has seen */
#define INTERNAL_HEADER FLEET_HEADER "Errand" /* on a request that is no client's */
/* On a kill of a sandbox that sleeps in the bucket: the node ends it there, and fetches nothing. */
#define IN_BUCKET_HEADER FLEET_HEADER "In-Bucket"
/* On a failure of the node's own: its status, or FAULT_ABSENT if the node lacks the sandbox. */
#define FAULT_HEADER FLEET_HEADER "Fault"
#define FAULT_ABSENT "absent"

#define TAKE_PATH(id) "/deeds/" id "/take"
#define CHECK_PATH(id) "/deeds/" id "/check"
#define TAKE_TIMEOUT_NS (900 * NS_PER_S) /* for a node to fetch a sandbox */

/* Connects an unused upstream, and completes and sends @head. */
must_check int peer_begin(struct upstream *upstream, json_t *peer, struct buffer *head,
			  struct err *e);
/* Frees the upstream, and keeps its connection if that can serve again. */
void peer_end(struct upstream *upstream, json_t *peer);
/* Like peer_begin(), and returns the response's body. An error's status becomes its code. */
json_t *peer_fetch_json(struct upstream *upstream, json_t *peer, struct buffer *head,
			struct err *e);

/* Calls one of a node's internal routes. */
json_t *peer_request(json_t *peer, const char *method, const char *path, uint64_t timeout_ns,
		     struct err *e);
/* Makes a sandbox's former node drop its copy at once. It would find out by itself too. */
void peer_notify_moved(json_t *peer, const char *id);
/* Returns the peer with its present status. */
json_t *peer_probe(json_t *peer, struct err *e);
