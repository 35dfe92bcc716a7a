#include "egress/report.h"

#include <string.h>
#include <sys/socket.h>

#include "base/text.h"

/* Without a keeper, we must end. */
static void send_json(json_t *owned)
{
	json_auto_t *json = owned;
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	if (!text || send(EGRESS_CONTROL_FD, text, strlen(text), MSG_NOSIGNAL) < 0)
		exit(EXIT_FAILURE);
}

void report_opening(json_t *event)
{
	send_json(event);
}

void report_event(json_t *event, const struct refusal *refusal)
{
	static const char *const outcomes[] = { "allowed", "denied", "failed" };
	scoped_heap char *why = xstrdup(refusal->outcome ? refusal->e.text : "");

	text_sanitize(why, strlen(why));
	json_object_set_new(event, "outcome", json_string(outcomes[refusal->outcome]));
	if (refusal->outcome)
		json_object_update_new(event, json_pack("{ss ss}", "reason", refusal->reason,
							"error", why));
	send_json(event);
}

void report_rules_hold(void)
{
	send_json(json_object());
}
