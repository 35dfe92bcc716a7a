/* A client's call at a gateway, which nodes are tried with until one takes it. */
#pragma once

#include "service/fleet/peer.h"

/* The call's state. */
struct relay {
	struct upstream upstream; /* to the node of the last try */
	json_t *node;
	struct route route; /* of a call with a key: the service's path, and our way with it */
	bool is_streamed;   /* or else the call's body has all of it */
	bool is_answered;   /* the upstream has a final head; otherwise the node awaits the body */
	bool is_in_bucket;  /* the try has IN_BUCKET_HEADER */
	char *sandbox;	    /* that the call names; or NULL */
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

/* Returns the outcome, or -1 if no other node would do better. @e says why it was not reached. */
must_check int relay_try(struct request *req, json_t *node, struct err *e);
/* Sends the same request, without a body, for a page. A node's refusal is a failure. */
must_check int relay_ask(const struct request *req, json_t *node, json_t **page, bool *has_more,
			 struct err *e);

receive_fn relay_receive;
/* Gives the client the last try's answer. */
request_fn relay_reply;
