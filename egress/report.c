#include "egress/report.h"

#include <string.h>
#include <sys/socket.h>

#include "base/text.h"

#define FLOOD_BURST 1000
#define FLOOD_STEP_NS (50 * NS_PER_MS)

static json_int_t omitted;

/* Waits for the keeper, so that nothing goes on unrecorded. Without one, we must end. */
static void send_json(json_t *owned)
{
	json_auto_t *json = owned;
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	if (!text || send(EGRESS_CONTROL_FD, text, strlen(text), MSG_NOSIGNAL) < 0)
		exit(EXIT_FAILURE);
}

static bool is_in_flood(void)
{
	static uint64_t rested_at;
	const uint64_t now = monotonic_ns();

	if (rested_at >= now + FLOOD_BURST * FLOOD_STEP_NS)
		return true;
	rested_at = max_u64(rested_at, now) + FLOOD_STEP_NS;
	return false;
}

void report_event(json_t *event, const struct refusal *refusal, bool has_reached_peer)
{
	static const char *const outcomes[] = { "allowed", "denied", "failed" };
	scoped_heap char *why = xstrdup(refusal->outcome ? refusal->e.text : "");

	if (!has_reached_peer && is_in_flood()) {
		omitted++;
		json_decref(event);
		return;
	}
	report_flush();
	text_sanitize(why, strlen(why));
	json_object_set_new(event, "outcome", json_string(outcomes[refusal->outcome]));
	if (refusal->outcome)
		json_object_update_new(event, json_pack("{ss ss}", "reason", refusal->reason,
							"error", why));
	send_json(event);
}

void report_flush(void)
{
	if (omitted)
		send_json(json_pack("{ss sI}", "kind", "omitted", "count", omitted));
	omitted = 0;
}

void report_rules_hold(void)
{
	send_json(json_object());
}
