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

/* A long path loses its middle, since the reason comes last. */
static char *shorten(const char *text)
{
	const size_t len = strlen(text), half = (TEXT_MAX - strlen(GAP)) / 2;

	if (len <= TEXT_MAX)
		return xstrdup(text);
	return xasprintf("%.*s" GAP "%s", (int)half, text, text + len - half);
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

static void audit(const struct record *record, size_t mount, const char *text)
{
	static uint64_t spent_until, last_hash, last_ns, omitted;
	const uint64_t now = monotonic_ns(), hash = archive_hash(text);
	const uint64_t until = max_u64(spent_until, now) + STEP_NS;

	if ((hash == last_hash && now < last_ns + STEP_NS) || until > now + BURST * STEP_NS) {
		omitted++;
		return;
	}

	json_t *details = json_pack("{ss ss}", "path", mounts_at(record, mount).path, "message",
				    text);
	if (omitted)
		json_object_set_new(details, "omitted", json_integer((json_int_t)omitted));
	audit_try_write(record, "mount", details);
	spent_until = until;
	last_hash = hash;
	last_ns = now;
	omitted = 0;
}

void notice_give(const struct record *record, size_t mount, const char *text)
{
	scoped_heap char *safe = shorten(text);

	text_sanitize(safe, strlen(safe));
	show(record, safe);
	audit(record, mount, safe);
}
