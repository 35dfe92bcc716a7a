#include "fs/prefetch.h"

#include <stdio.h>
#include <string.h>

#include "base/timer.h"
#include "fs/connection.h"
#include "fs/guard.h"
#include "fs/lookups.h"
#include "fs/replay.h"
#include "fs/retries.h"

#define MISSES_MAX 2
#define DIR_SIZE_MAX (16 * KiB) /* as stat() gives it, which is some hundred names */
#define WAIT_NS (50 * NS_PER_MS)
#define WAITS_MAX 24 /* Git has up to twenty threads for this */

static struct prefetch {
	struct wait {
		struct reply_address address;
		uint64_t dir_id;
		uint64_t position, deadline; /* in the queue of changes, and in time */
		uint32_t thread;
		char name[NAME_MAX + 1];
	} waits[WAITS_MAX];
	size_t count;
	uint64_t streak_end; /* until when a folder's first lookup is enough */
	/* A thread that is about to change a folder has locked it, so that no listing can begin. */
	uint32_t writing_thread;
	struct timer timeout;
} prefetch;

static void answer_oldest(void)
{
	const struct wait *wait = prefetch.waits;
	struct node *dir = node_by_id(wait->dir_id);
	struct fuse_entry_out entry;

	connection_reply(&wait->address, dir ? lookups_reply(dir, wait->name, 0, &entry) : -ENOENT,
			 &entry);
	memmove(prefetch.waits, wait + 1, --prefetch.count * sizeof(*wait));
}

static void on_timeout(struct watch *watch, uint32_t events)
{
	(void)timer_expired(watch);
	if (prefetch.count && monotonic_ns() >= prefetch.waits->deadline) {
		prefetch.writing_thread = prefetch.waits->thread;
		prefetch.streak_end = 0;
		answer_oldest();
	}
	if (prefetch.count)
		timer_fire_by(&prefetch.timeout, prefetch.waits->deadline);
}

void prefetch_wake(void)
{
	while (prefetch.count && replay_has_reached(prefetch.waits->position))
		answer_oldest();
}

void prefetch_reset(void)
{
	while (prefetch.count)
		answer_oldest();
}

bool prefetch_holds(const struct node *dir, const char *name)
{
	for (const struct wait *wait = prefetch.waits; wait < prefetch.waits + prefetch.count;
	     wait++) {
		if (wait->dir_id == node_id(dir) && strcmp(wait->name, name) == 0)
			return true;
	}
	return false;
}

static bool is_shown_file(struct node *dir, const char *name)
{
	scoped_place place = PLACE_INIT;
	struct stat st;

	return place_open(&place, dir, name) == 0 &&
	       guard_shows_by_name(node_mount(dir), place.path) && fstat(place.dir_fd, &st) == 0 &&
	       st.st_size <= (off_t)DIR_SIZE_MAX &&
	       fstatat(place.dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode);
}

bool prefetch_take(const struct request *lookup)
{
	const uint32_t thread = lookup->header.pid;
	struct node *dir = lookup->node;

	if (dir->extras.is_listed || prefetch.count == WAITS_MAX ||
	    thread == prefetch.writing_thread || replay_has_names_pending() ||
	    retries_has(thread) || node_by_name(dir, lookup->name))
		return false;

	const uint64_t now = monotonic_ns();
	if (now >= prefetch.streak_end && dir->extras.misses < MISSES_MAX)
		return false;
	if (!is_shown_file(dir, lookup->name) || !replay_ask_to_list(dir))
		return false;

	struct wait *wait = &prefetch.waits[prefetch.count++];
	*wait = (struct wait){ .address = lookup->address,
			       .dir_id = node_id(dir),
			       .position = replay_position(),
			       .deadline = now + WAIT_NS,
			       .thread = thread };
	(void)snprintf(wait->name, sizeof(wait->name), "%s", lookup->name);
	dir->extras.is_listed = true;
	prefetch.streak_end = wait->deadline;
	timer_fire_by(&prefetch.timeout, wait->deadline);
	return true;
}

int prefetch_open(struct err *e)
{
	prefetch = (struct prefetch){ .timeout = TIMER_INIT };
	if (timer_open(&prefetch.timeout, &server.loop, on_timeout) < 0)
		return fail_errno(e, "make a timer");
	return 0;
}

void prefetch_close(void)
{
	timer_close(&prefetch.timeout);
}
