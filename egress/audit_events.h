/* Reports connections to the keeper, which writes them into the audit trail. */
#pragma once

#include "egress/tunnel.h"

/* Takes @owned. Blocks, and exits without a keeper, so that no traffic goes unrecorded. */
void audit_send(json_t *owned);
void audit_report_open(const struct tunnel *tunnel, uint64_t id);
/* Makes the @event for audit_report_end(). @id is 0 if the tunnel never opened. */
json_t *audit_describe_end(const struct tunnel *tunnel, uint64_t id, uint64_t started_at);
void audit_report_end(json_t *event, const struct refusal *refusal);
