#include "sandbox/mounts/notices.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "proto/archive/archive.h"
#include "proto/network_usage.h"
#include "sandbox/audit/writer.h"
#include "sandbox/mounts/mounts.h"

#define TEXT_MAX (sizeof(((struct denial *)NULL)->text) - 1)
#define GAP "..."
/* The trail takes a burst of lines at once, and then one in each step. */
#define BURST 200
#define STEP_NS (10 * NS_PER_S)

static uint64_t omitted, urls_spent_until;

/* A long path loses its middle, since the reason comes last. */
static char *make_safe(const char *text)
{
	const size_t len = strlen(text), half = (TEXT_MAX - strlen(GAP)) / 2;
	char *safe = len <= TEXT_MAX ?
			     xstrdup(text) :
			     xasprintf("%.*s" GAP "%s", (int)half, text, text + len - half);

	text_sanitize(safe, strlen(safe));
	return safe;
}

static void show(const struct record *record, const char *text)
{
	scoped_fd fd = openat(record->dir, RECORD_USAGE_COUNTERS, O_RDWR | O_CREAT | O_CLOEXEC,
			      0600);
	struct err ignored; /* the trail still gets it */
	struct usage_counters *counters = fd < 0 ? NULL : usage_counters_map(fd, &ignored);

	if (!counters)
		return;
	usage_counters_add_denial(counters, text);
	usage_counters_unmap(counters);
}

/* A budget is the time until which its lines are spent. */
static void spend_line(uint64_t *time)
{
	*time = max_u64(*time, monotonic_ns()) + STEP_NS;
}

static bool has_room(uint64_t time, size_t count)
{
	const uint64_t now = monotonic_ns();

	return max_u64(time, now) + count * STEP_NS <= now + BURST * STEP_NS;
}

static bool refusal_gets_line(const char *text)
{
	static uint64_t spent_until, last_hash, last_ns;
	const uint64_t now = monotonic_ns(), hash = archive_hash(text);

	if ((hash == last_hash && now < last_ns + STEP_NS) || !has_room(spent_until, 1))
		return false;
	spend_line(&spent_until);
	last_hash = hash;
	last_ns = now;
	return true;
}

static void audit(const struct record *record, size_t mount, const char *text)
{
	json_t *details = json_pack("{ss ss}", "path", mounts_at(record, mount).path, "message",
				    text);

	if (omitted)
		json_object_set_new(details, "omitted", json_integer((json_int_t)omitted));
	audit_try_write(record, "mount", details);
	omitted = 0;
}

void notice_give(const struct record *record, size_t mount, const char *text)
{
	scoped_heap char *safe = make_safe(text);

	show(record, safe);
	if (refusal_gets_line(safe))
		audit(record, mount, safe);
	else
		omitted++;
}

bool notices_have_room_for_urls(size_t count)
{
	return !count || has_room(urls_spent_until, count);
}

void notice_give_url(const struct record *record, size_t mount, const char *text)
{
	scoped_heap char *safe = make_safe(text);

	show(record, safe);
	audit(record, mount, safe);
	spend_line(&urls_spent_until);
}
