/* Keeps the tenants' builds and the operator's templates in the bucket, for every node to fetch. */
#pragma once

#include "service/fleet/node.h"

/* Each document under these has a "bundle". */
#define STORED_BUILDS "builds/"
#define STORED_TEMPLATES "templates/"

/* Replaces any template of that name, once the upload is complete. */
must_check int template_store_push(const char *name, struct err *e);

/* These are hooks. */
must_check int template_store_fetch(struct node *node, const char *name, struct err *e);
must_check int template_store_upload_build(struct node *node, const char *id,
					   struct sandbox *snapshot, struct err *e);
must_check int template_store_fetch_build(struct node *node, const char *id, struct err *e);
