/* The nodes as they are now, for a gateway, and for a node that drains. peer.h has their form. */
#pragma once

#include "service/util.h"

/* From now on, asks each for its status every second. */
must_check int membership_start(struct err *e);
/* Waits until each node that Nomad lists has been asked once. */
void membership_await(void);

/* Of those that answer; or NULL. */
json_t *membership_find_known(const char *tag);
/* Also asks the bucket. Fails as card_reach() does. */
json_t *membership_find(const char *tag, struct err *e);
/* An array of those that answer. Adds the addresses of the others to @silent, unless that is NULL.
 */
json_t *membership_all(json_t *silent);

/*
 * The others that take sandboxes, best first; or NULL if there is none. Those with a warm @template
 * lead, and the rest is by chance, weighted by room. With a @subject it is the same order for all.
 */
json_t *membership_choose(const char *template, const char *subject, struct err *e);
/* A number above 0 and up to 1. Whoever draws the highest for a subject is in charge of it. */
double rendezvous_score(const char *subject, const char *candidate);
