/* `wick serve --node`: a service that answers only the fleet, and keeps in step with the bucket. */
#pragma once

#include "service/fleet/replication.h"
#include "service/http/server.h"

struct node {
	struct service *service;
	const char *name, *address;
	char tag[NODE_TAG_LEN + 1]; /* of its store, and never used again; begins its ids */
	struct replicas replicas;
	_Atomic bool is_closed; /* so no sandbox is created, woken or adopted */

	/* Sets and maps for migration.c. The last two let an idle fleet rescue with one request. */
	json_t *stranded;    /* the sandboxes that a drain has given up on */
	json_t *tags_at;     /* by address, the node that last answered there */
	json_t *empty_nodes; /* the tags of lost nodes that have nothing left */
};

/* Makes @service a node of the fleet, whose bucket is open, and installs the hooks. */
struct node *node_join(struct service *service, const char *name, const char *address,
		       struct err *e);
/* Opens the bucket, joins the fleet, and puts the node's checks in front of @server's routes. */
must_check int node_open(struct service *service, struct http_server *server, const char *name,
			 struct err *e);
must_check int node_start(struct node *node, struct err *e);
