#include "fs/changes.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>

#include "base/timer.h"
#include "fs/compare.h"
#include "fs/descriptors.h"
#include "fs/host_files.h"
#include "fs/replay.h"
#include "fs/retries.h"
#include "fs/sources.h"
#include "fs/state.h"
#include "proto/archive/archive.h"

#define EVENTS                                                                                     \
	(IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF | \
	 IN_EXCL_UNLINK)
#define WATCHES_MAX 32768 /* the user's editors need some too */
#define EXPECTED_MAX 4
#define EVENT_MAX (sizeof(struct inotify_event) + NAME_MAX + 1)
#define READS_MAX 64 /* at a time, so that a busy host cannot keep the guest waiting */
#define POLL_NS (500 * NS_PER_MS)
#define POLL_SHARE 20 /* of the time, at most one part in this many is spent on polling */
#define FUSE_MAGIC 0x65735546
#define CIFS_MAGIC 0xff534d42
#define SMB2_MAGIC 0xfe534d42

static struct changes {
	struct watch inotify;
	size_t watch_count;
	struct timer poll;
	bool has_unwatched, needs_rescan, has_had_request;
	struct expected {
		const struct node *dir;
		char name[NAME_MAX + 1];
		uint32_t mask;
	} expected[EXPECTED_MAX];
	size_t expected_count;
} changes;

/* On these, inotify does not hear of what other machines do. */
static bool is_remote(int fd)
{
	static const uint32_t types[] = { NFS_SUPER_MAGIC, V9FS_MAGIC, FUSE_MAGIC,
					  CIFS_MAGIC,	   SMB2_MAGIC, AFS_FS_MAGIC,
					  CEPH_SUPER_MAGIC };
	struct statfs fs;

	for (size_t i = fstatfs(fd, &fs) < 0 ? ARRAY_SIZE(types) : 0; i < ARRAY_SIZE(types); i++) {
		if ((uint32_t)fs.f_type == types[i])
			return true;
	}
	return false;
}

static void on_events(struct watch *watch, uint32_t events)
{
	changes_collect();
	state_store_descriptors();
}

/* A user has few inotify instances, and closing one takes long. */
static int add_watch(int fd)
{
	if (changes.watch_count == WATCHES_MAX || is_remote(fd))
		return 0;
	if (changes.inotify.fd < 0) {
		changes.inotify = watch_make(&server.loop, inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
					     on_events);
		if (watch_set(&changes.inotify, EPOLLIN) < 0)
			watch_close(&changes.inotify);
	}

	const int watch = inotify_add_watch(changes.inotify.fd, own_fd_path(fd), EVENTS);
	return watch < 0 ? 0 : watch;
}

void changes_watch(struct node *node)
{
	struct stat st;

	if (node->extras.is_in_use || (node->type != DT_DIR && !node_is_top(node)))
		return;

	scoped_fd fd = host_find_node(node, &st);
	if (fd < 0)
		return;
	node->extras.is_in_use = true;
	node_set_watch(node, add_watch(fd));
	if (node->extras.watch) {
		changes.watch_count++;
	} else {
		changes.has_unwatched = true;
		changes_poll_soon();
	}
}

/* Two mounts may have the same folder. */
void changes_unwatch(struct node *node)
{
	const int watch = node->extras.watch;

	node->extras.is_in_use = false;
	if (!watch)
		return;
	node_set_watch(node, 0);
	changes.watch_count--;
	if (!node_by_watch(watch, NULL))
		inotify_rm_watch(changes.inotify.fd, watch);
}

static struct expected *find_expected(const struct node *dir, const char *name)
{
	for (size_t i = 0; i < changes.expected_count; i++) {
		if (changes.expected[i].dir == dir && strcmp(changes.expected[i].name, name) == 0)
			return &changes.expected[i];
	}
	return NULL;
}

void changes_expect(const struct node *dir, const char *name, uint32_t mask)
{
	struct expected *expected = find_expected(dir, name);

	if (expected) {
		expected->mask |= mask;
	} else if (dir->extras.watch && changes.expected_count < EXPECTED_MAX) {
		expected = &changes.expected[changes.expected_count++];
		expected->dir = dir;
		expected->mask = mask;
		(void)snprintf(expected->name, sizeof(expected->name), "%s", name);
	}
}

void changes_expect_of(const struct node *node, uint32_t mask)
{
	if (node_is_top(node))
		changes_expect(node, "", mask);
	else if (node->parent)
		changes_expect(node_parent(node), node->name, mask);
}

void changes_skip_expected(void)
{
	if (changes.expected_count)
		changes_collect();
	changes.expected_count = 0;
}

void changes_note_foreign(struct node *node)
{
	node->is_stale = true;
	node->is_vetted = node->is_own = false;
}

static const char *name_of(const struct inotify_event *event)
{
	return event->len ? event->name : "";
}

/* The node of the same mount, among those that have this watch. */
static struct node *dir_beside(const struct node *node, int watch)
{
	struct node *dir = NULL;

	while ((dir = node_by_watch(watch, dir)) && dir->mount != node->mount)
		continue;
	return dir;
}

static void handle_own_event(struct node *node, uint32_t mask)
{
	if (!node_is_top(node))
		return; /* its parent has an event too */
	if (mask & IN_MOVE_SELF)
		source_note_moved(node_mount(node));
	/* An editor takes a moment to put the new file in place of the old. */
	changes_poll_soon();
	compare_node(node, mask & IN_MODIFY);
}

/* @next is the event after this one, or NULL. */
static void handle_event_in(struct node *dir, const struct inotify_event *event,
			    const struct inotify_event *next)
{
	const char *name = name_of(event);
	const struct expected *expected = find_expected(dir, name);
	const bool is_move = (event->mask & IN_MOVED_FROM) && next && next->cookie == event->cookie;
	struct node *new_dir = is_move ? dir_beside(dir, next->wd) : NULL;

	if (expected && (expected->mask & event->mask))
		return;
	if (!*name) {
		handle_own_event(dir, event->mask);
		return;
	}
	if (node_is_top(dir) && (event->mask & IN_DELETE))
		changes_poll_soon(); /* the source itself may be next, and a mount keeps that silent
				      */
	if (!new_dir || !compare_move(dir, name, new_dir, name_of(next)))
		compare_name(dir, name, event->mask);
}

static void handle_event(const struct inotify_event *event, const struct inotify_event *next)
{
	uint64_t ids[FS_MOUNTS_MAX];
	size_t count = 0;

	if ((event->mask & IN_Q_OVERFLOW) || replay_is_full()) {
		changes_rescan_soon();
		if (!(event->mask & IN_IGNORED))
			return;
	}
	/* Handling an event may free any node. */
	for (struct node *dir = NULL;
	     count < ARRAY_SIZE(ids) && (dir = node_by_watch(event->wd, dir));)
		ids[count++] = node_id(dir);
	for (size_t i = 0; i < count; i++) {
		struct node *dir = node_by_id(ids[i]);

		if (!dir)
			continue;
		dir->lookups++;
		if (event->mask & IN_IGNORED)
			changes_unwatch(dir);
		else
			handle_event_in(dir, event, next);
		dir->lookups--;
		node_release(dir);
	}
}

/* A rename has two events, and keeps its folder locked until it has queued both. */
static void await_rename(int watch)
{
	const struct node *dir = node_by_watch(watch, NULL);
	scoped_heap char *path = dir ? node_path(dir) : NULL;
	scoped_fd fd = path ? host_open(node_mount(dir), path, O_RDONLY | O_DIRECTORY) : -1;
	struct dirent64 entry;

	if (fd >= 0)
		getdents64(fd, &entry, sizeof(entry));
}

/* Returns whether more events may be waiting. */
static bool read_events(char *buffer, size_t size, size_t *len)
{
	const struct inotify_event *last = NULL;

	for (size_t room = size / 2; room >= EVENT_MAX; room = min_u64(size - *len, EVENT_MAX)) {
		const ssize_t got = read(changes.inotify.fd, buffer + *len, room);

		if (got <= 0)
			return false;
		for (const size_t end = *len + got; *len < end; *len += sizeof(*last) + last->len)
			last = (void *)(buffer + *len);
		if (!(last->mask & IN_MOVED_FROM))
			return room - got < EVENT_MAX;
		await_rename(last->wd);
	}
	return true;
}

void changes_collect(void)
{
	static uint64_t buffer[32 * KiB / sizeof(uint64_t)];
	bool has_more = changes.inotify.fd >= 0;

	for (int reads = 0; has_more && reads < READS_MAX; reads++) {
		size_t len = 0;

		has_more = read_events((char *)buffer, sizeof(buffer), &len);
		for (char *at = (char *)buffer, *end = at + len; at < end;) {
			const struct inotify_event *event = (void *)at;

			at += sizeof(*event) + event->len;
			handle_event(event, at < end ? (void *)at : NULL);
		}
	}
	if (has_more)
		changes_poll_soon();
	changes.expected_count = 0;
	replay_flush();
}

static bool is_watched(const struct node *node)
{
	const struct node *dir = node->type == DT_DIR || node_is_top(node) ? node :
									     node_parent(node);

	return !dir || dir->extras.watch || !dir->extras.is_in_use;
}

bool changes_may_miss(const struct node *node, const struct stat *st)
{
	const struct node *dir = node->type == DT_DIR || node_is_top(node) ? node :
									     node_parent(node);

	return (!dir || !dir->extras.watch || (node->type != DT_DIR && st->st_nlink > 1)) &&
	       !archive_stamp_is_sure(st, realtime_ns());
}

/* Returns false if the queue has filled up meanwhile. */
static bool scan(bool all)
{
	changes.has_unwatched = false;
	for_each_node(node)
	{
		if (replay_is_full())
			return false;
		if (all && (!node_is_top(node) || node->lookups))
			changes_watch(node);
		changes.has_unwatched |= !is_watched(node);
		if (all || !is_watched(node))
			compare_node(node, false);
	}
	return true;
}

void changes_resume(void)
{
	if (changes.needs_rescan && changes.has_had_request && !replay_is_full())
		changes.needs_rescan = !scan(true);
}

void changes_catch_up(struct node *node)
{
	const int fd = descriptors_peek(node);
	struct stat st;
	const bool is_unsure = fd >= 0 && fstat(fd, &st) == 0 && changes_may_miss(node, &st);

	changes_collect();
	changes_resume();
	compare_node(node, is_unsure);
	replay_flush();
}

void changes_rescan_soon(void)
{
	changes.needs_rescan = true;
	if (changes.has_had_request)
		changes_poll_soon();
}

bool changes_are_overdue(void)
{
	return changes.needs_rescan;
}

void changes_note_request(void)
{
	if (changes.has_had_request)
		return;
	changes.has_had_request = true;
	if (changes.needs_rescan)
		timer_fire_by(&changes.poll, monotonic_ns() + NS_PER_MS);
}

void changes_poll_soon(void)
{
	if (!changes.poll.deadline)
		timer_fire_by(&changes.poll, monotonic_ns() + POLL_NS);
}

/* An open file is polled too, as a write through mmap(), or through another name, has no event. */
static void on_poll(struct watch *watch, uint32_t events)
{
	const uint64_t start = monotonic_ns();
	bool goes_on = false;
	size_t cursor = 0;

	(void)timer_expired(watch);
	changes_collect();
	for (size_t i = 0; i < server.mount_count; i++)
		source_verify(&server.mounts[i]);
	retries_age();
	changes_resume();
	if (changes.has_unwatched && !scan(false))
		changes.has_unwatched = true;
	for (struct node *node; (node = descriptors_next(&cursor)); goes_on = true) {
		if (node->type == DT_REG && !replay_is_full())
			compare_open_file(node);
	}
	replay_flush();
	state_store_descriptors();

	const uint64_t now = monotonic_ns();
	if (goes_on || changes.has_unwatched)
		timer_fire_by(&changes.poll, now + max_u64(POLL_NS, POLL_SHARE * (now - start)));
}

int changes_open(struct err *e)
{
	changes = (struct changes){ .inotify.fd = -1, .poll = TIMER_INIT };
	if (timer_open(&changes.poll, &server.loop, on_poll) < 0)
		return fail_errno(e, "make a timer");
	return 0;
}

void changes_close(void)
{
	watch_close(&changes.inotify);
	timer_close(&changes.poll);
}
