#include "egress/audit_events.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/timer.h"
#include "proto/egress.h"

void audit_send(json_t *owned)
{
	json_auto_t *json = owned;
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	if (!text || send(EGRESS_CONTROL_FD, text, strlen(text), MSG_NOSIGNAL) < 0)
		exit(EXIT_FAILURE);
}

void audit_report_end(json_t *event, const struct refusal *refusal)
{
	static const char *const outcomes[] = { "allowed", "denied", "failed" };
	scoped_heap char *error = xstrdup(refusal->outcome ? refusal->e.text : "");

	text_sanitize(error, strlen(error));
	json_object_set_new(event, "outcome", json_string(outcomes[refusal->outcome]));
	if (refusal->outcome)
		json_object_update_new(event, json_pack("{ss ss}", "reason", refusal->reason,
							"error", error));
	audit_send(event);
}

static json_t *describe_requests(const struct http_filter *filter, const struct secrets *secrets)
{
	json_t *names = json_array();

	for (size_t i = 0; i < secrets->count; i++) {
		if (filter->secrets_used & BIT(i))
			json_array_append_new(names, json_string(secrets->all[i].rule.name));
	}
	return json_pack("{sI so}", "requests", (json_int_t)filter->request_count, "secrets",
			 names);
}

static const char *direction_of(const struct tunnel *tunnel)
{
	return tunnel->is_inbound ? "inbound" : "outbound";
}

static json_t *describe_connection(const struct tunnel *tunnel, uint64_t id, const char *kind)
{
	const struct dialer *dialer = &tunnel->dialer;
	char text[INET6_ADDRSTRLEN];

	return json_pack("{ss ss si ss* so*}", "kind", kind, "host", tunnel->target.host.name,
			 "port", tunnel->publication.guest_port ?: tunnel->target.port, "address",
			 dialer->has_address ? address_format(&dialer->address, text) : NULL,
			 "connection", id ? json_sprintf("%016" PRIx64, id) : NULL);
}

json_t *audit_describe_end(const struct tunnel *tunnel, uint64_t id, uint64_t started_at)
{
	const struct relay_socket *outside = &tunnel->outside.relay;

	if (tunnel->is_lookup)
		return json_pack("{ss ss}", "kind", "lookup", "host", tunnel->target.host.name);

	json_t *event = describe_connection(tunnel, id, direction_of(tunnel));
	json_object_update_new(
		event, json_pack("{sI sI sI}", "bytes_sent", (json_int_t)outside->sent,
				 "bytes_received", (json_int_t)outside->received, "duration_us",
				 (json_int_t)((monotonic_ns() - started_at) / 1000)));
	if (tunnel->http.policy)
		json_object_update_new(event, describe_requests(&tunnel->http, tunnel->secrets));
	return event;
}

void audit_report_open(const struct tunnel *tunnel, uint64_t id)
{
	json_t *event = describe_connection(tunnel, id, "open");

	json_object_set_new(event, "direction", json_string(direction_of(tunnel)));
	audit_send(event);
}
