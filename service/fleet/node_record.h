/*
 * A node is a store, and a tag that is never used again. Its node record in the bucket gives the
 * tag's name and address, so that it can be reached while it drains, and named once it is lost.
 */
#pragma once

#include "service/fleet/bucket/document.h"

#define NODE_RECORDS "nodes/"

bool card_is_in_store(void);
/* Sets settings.tag, which the first start chooses. */
must_check int card_join(struct err *e);
must_check int card_renew(struct err *e);

/* "name", "address" and "renewed"; or an empty object. */
json_t *card_read(const char *tag, struct err *e);
/* Returns the node record's node. Fails with 503 while Nomad expects it to answer, and then with
 * 404. */
json_t *card_reach(json_t *card, const char *tag, struct err *e);
