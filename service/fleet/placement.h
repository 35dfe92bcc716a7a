/* Chooses the node for a new or a moving sandbox. */
#pragma once

#include "service/fleet/membership.h"

/*
 * Returns the other nodes that take sandboxes, best first; or fails if there is none. Those with a
 * warm @template lead, and the rest is random, weighted by free memory. With a @subject, every
 * caller gets the same order.
 */
json_t *placement_choose(const char *template, const char *subject, struct err *e);
/* Rendezvous hashing: the candidate with the highest score, in (0, 1], has the subject. */
double rendezvous_score(const char *subject, const char *candidate);
