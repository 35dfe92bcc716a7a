/* What the keeper puts in the audit trail. */
#pragma once

#include <jansson.h>

#include "egress/protocol.h"
#include "egress/refusal.h"

/*
 * Takes @event. One that reached nobody is left out during a flood, since it costs the guest
 * nothing, and the next one counts those.
 */
void report_event(json_t *event, const struct refusal *refusal, bool has_reached_peer);
/* Sends the count of those that are still unmentioned. */
void report_flush(void);
void report_rules_hold(void);
