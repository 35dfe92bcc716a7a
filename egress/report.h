/* What the keeper is told. It waits for the keeper, so that nothing goes on unrecorded. */
#pragma once

#include <jansson.h>

#include "egress/refusal.h"
#include "proto/egress.h"

/* These take @event, for the audit trail. */
void report_opening(json_t *event);
void report_event(json_t *event, const struct refusal *refusal);
void report_rules_hold(void);
