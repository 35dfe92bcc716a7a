/* Watches which nodes answer, for a gateway or a draining node. peer.h gives a peer's form. */
#pragma once

#include "service/util.h"

/* From now on, asks each node for its status every second. @own_tag is empty for a gateway. */
must_check int membership_start(const char *own_tag, struct err *e);
/* Waits until each node that Nomad lists has been asked once. */
void membership_await(void);

/* Looks only among the nodes that answer. */
json_t *membership_find_known(const char *tag);
/* Also asks the bucket. Fails as node_record_reach() does. */
json_t *membership_find(const char *tag, struct err *e);
/* Returns the nodes that answer. Adds the others' addresses to @silent, unless that is NULL. */
json_t *membership_all(json_t *silent);
bool membership_is_self(json_t *node);
