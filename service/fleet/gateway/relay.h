/* Relays a client's request to one node after another, until a node takes it. */
#pragma once

#include "service/fleet/peer.h"

/* The request's state. */
struct relay {
	struct upstream upstream; /* to the node of the last try */
	json_t *node;
	struct route route; /* of a request with a key: the service's path, and our handler */
	bool is_streamed;   /* or else the request's buffer has the whole body */
	bool is_answered;   /* the node has sent a final head; otherwise it awaits the body */
	bool is_in_bucket;  /* the try has IN_BUCKET_HEADER */
	char *sandbox;	    /* that the request names; or NULL */
};

struct relay *relay_begin(struct request *req, bool is_streamed);

enum outcome {
	OUTCOME_TAKEN,		 /* whatever the status, which may be a guest's */
	OUTCOME_REFUSED,	 /* and any other node would refuse it too */
	OUTCOME_UNAUTHENTICATED, /* likewise, unless only a signature names the sandbox */
	OUTCOME_NODE_FAULT,	 /* another node may have room, or be able to load the template */
	OUTCOME_ABSENT,		 /* the node does not have the sandbox or the build */
	OUTCOME_UNREACHED,
};

/* Returns the outcome, or -1 if no other node would do better. @e says why one was unreached. */
must_check int relay_try(struct request *req, json_t *node, struct err *e);
/*
 * Sends @req, without a body, to @node. Returns an object with "has_more" and, unless the node is
 * silent, its "items". A node's refusal is a failure.
 */
json_t *relay_fetch_page(const void *req, json_t *node, struct err *e);

receive_fn relay_receive;
/* Gives the client the last try's answer. */
request_fn relay_reply;
