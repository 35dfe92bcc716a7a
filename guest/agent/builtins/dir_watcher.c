/* The built-ins that report a directory's changes, as a stream or through a spool file. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/agent/builtins/file_info.h"
#include "proto/archive/index.h"

#define SPOOLS "/dev/.watchers"
#define SPOOL_MAX (4 * MiB)
#define CHANGES (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_ONLYDIR)

struct watcher {
	int inotify;
	char *root;
	bool is_recursive, wants_entries;
	struct buffer dirs; /* a char * for each watch descriptor, relative to the root */
};

static char **dir_of(struct watcher *watcher, int descriptor)
{
	while (watcher->dirs.len <= descriptor * sizeof(char *))
		buffer_append(&watcher->dirs, &(char *){ NULL }, sizeof(char *));
	return (char **)watcher->dirs.bytes + descriptor;
}

static int report(const struct watcher *watcher, enum agent_event event, const char *name,
		  struct err *e)
{
	scoped_heap char *path = path_join(watcher->root, name);
	const bool is_gone = event == AGENT_REMOVED || event == AGENT_RENAMED;

	return file_info_write_event(event, name, watcher->wants_entries && !is_gone ? path : NULL,
				     e);
}

/* With @is_new, reports as created whatever the directory got before its watch began. */
static int add_dir(struct watcher *watcher, const char *name, bool is_new, struct err *e)
{
	scoped_heap char *path = path_join(watcher->root, name);
	const int descriptor = inotify_add_watch(watcher->inotify, path,
						 CHANGES | (*name ? IN_DONT_FOLLOW : 0));

	if (descriptor < 0)
		return *name && errno != ENOSPC ? 0 : fail_errno(e, "watch %s", path);
	free(*dir_of(watcher, descriptor));
	*dir_of(watcher, descriptor) = xstrdup(name);

	scoped_listing *listing = watcher->is_recursive ? opendir(path) : NULL;
	for (const char *child; (child = listing_next(listing));) {
		scoped_heap char *child_name = path_join(name, child);

		if ((is_new && report(watcher, AGENT_CREATED, child_name, e) < 0) ||
		    add_dir(watcher, child_name, is_new, e) < 0)
			return -1;
	}
	return 0;
}

/* Linux reports the changes to a nameless file, such as an upload's spool, under "#INODE". */
static bool is_for_unnamed_file(const struct watcher *watcher, const char *name,
				const struct inotify_event *event)
{
	const char *digits = event->name + 1;

	if (!(event->mask & (IN_MODIFY | IN_ATTRIB)) || *event->name != '#' || !*digits ||
	    digits[strspn(digits, "0123456789")])
		return false;

	scoped_heap char *path = path_join(watcher->root, name);
	return lstat(path, &(struct stat){ 0 }) < 0;
}

static enum agent_event event_kind(uint32_t mask)
{
	if (mask & (IN_CREATE | IN_MOVED_TO))
		return AGENT_CREATED;
	if (mask & IN_MODIFY)
		return AGENT_WRITTEN;
	if (mask & IN_DELETE)
		return AGENT_REMOVED;
	return mask & IN_MOVED_FROM ? AGENT_RENAMED : AGENT_CHANGED_MODE;
}

static int handle_event(struct watcher *watcher, const struct inotify_event *event, struct err *e)
{
	if (event->mask & IN_Q_OVERFLOW)
		return file_info_write_event(AGENT_OVERFLOW, "", NULL, e);
	if (!event->len)
		return 0;

	scoped_heap char *name = path_join(*dir_of(watcher, event->wd) ?: "", event->name);
	const enum agent_event kind = event_kind(event->mask);
	if (is_for_unnamed_file(watcher, name, event))
		return 0;
	if (report(watcher, kind, name, e) < 0)
		return -1;
	if (kind == AGENT_CREATED && (event->mask & IN_ISDIR) && watcher->is_recursive)
		return add_dir(watcher, name, event->mask & IN_CREATE, e);
	return 0;
}

static int read_events(struct watcher *watcher, struct err *e)
{
	static char events[16 * KiB] __attribute__((aligned(__alignof__(struct inotify_event))));
	const ssize_t got = read(watcher->inotify, events, sizeof(events));

	if (got < 0)
		return fail_errno(e, "watch %s", watcher->root);
	for (const char *at = events; at < events + got;) {
		const struct inotify_event *event = (const void *)at;

		if (handle_event(watcher, event, e) < 0)
			return -1;
		at += sizeof(*event) + event->len;
	}
	return 0;
}

static int watcher_init(struct watcher *watcher, char **argv, const struct user *user,
			struct err *e)
{
	*watcher = (struct watcher){ .inotify = inotify_init1(IN_CLOEXEC),
				     .root = user_resolve_path(argv[0], user),
				     .is_recursive = strchr(argv[1], WATCH_RECURSIVE),
				     .wants_entries = strchr(argv[1], WATCH_ENTRIES) };
	if (watcher->inotify < 0)
		return fail_errno(e, "watch %s", watcher->root);
	return add_dir(watcher, "", false, e);
}

int watcher_stream(char **argv, const struct user *user, struct err *e)
{
	struct watcher watcher;
	struct pollfd fds[] = { { -1, POLLIN }, { STDIN_FILENO, POLLIN } };

	if (watcher_init(&watcher, argv, user, e) < 0 ||
	    file_info_write_event(AGENT_NO_EVENT, "", NULL, e) < 0)
		return -1;
	/* The input ends in a forked sandbox, whose client stays with the original. */
	for (fds[0].fd = watcher.inotify; poll(fds, 2, -1) > 0 && !fds[1].revents;) {
		if (read_events(&watcher, e) < 0)
			return -1;
	}
	return 0;
}

static int open_spool(const char *name, int flags, struct err *e)
{
	scoped_heap char *path = path_join(SPOOLS, name);
	const int fd = open(path, flags | O_RDWR | O_APPEND | O_CLOEXEC, 0600);

	return fd < 0 ? fail_errno(e, "find the watcher %s", name) : fd;
}

/* Runs until the spool is removed, which inotify reports as a change of its link count. */
static _Noreturn void spool_events(struct watcher *watcher, int removal)
{
	struct pollfd fds[] = { { watcher->inotify, POLLIN }, { removal, POLLIN } };
	struct err e;

	while (poll(fds, ARRAY_SIZE(fds), -1) > 0 && !fds[1].revents) {
		flock(STDOUT_FILENO, LOCK_EX);
		if ((uint64_t)lseek(STDOUT_FILENO, 0, SEEK_END) > SPOOL_MAX ||
		    read_events(watcher, &e) < 0) {
			(void)!file_info_write_event(AGENT_OVERFLOW, "", NULL, &e);
			break;
		}
		flock(STDOUT_FILENO, LOCK_UN);
	}
	_exit(EXIT_SUCCESS);
}

int watcher_start(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_join(SPOOLS, argv[2]);
	scoped_fd removal = inotify_init1(IN_CLOEXEC);
	struct watcher watcher;

	mkdir(SPOOLS, 0700);
	if (watcher_init(&watcher, argv, user, e) < 0)
		return -1;

	scoped_fd spool = open_spool(argv[2], O_CREAT | O_EXCL, e);
	if (spool < 0)
		return -1;
	if (inotify_add_watch(removal, path, IN_ATTRIB) < 0)
		return fail_errno(e, "watch %s", watcher.root);

	const pid_t pid = fork();
	if (pid == 0) {
		setsid();
		dup2(spool, STDOUT_FILENO);
		spool_events(&watcher, removal);
	}
	return pid < 0 ? fail_errno(e, "watch %s", watcher.root) : 0;
}

int watcher_take(char **argv, const struct user *user, struct err *e)
{
	scoped_fd spool = open_spool(argv[0], 0, e);
	scoped_buffer events = { 0 };

	if (spool < 0)
		return -1;
	if (flock(spool, LOCK_EX) < 0 || file_read(spool, SIZE_MAX / 2, &events) < 0 ||
	    ftruncate(spool, 0) < 0 || write_all(STDOUT_FILENO, events.bytes, events.len) < 0)
		return fail_errno(e, "read the watcher %s", argv[0]);
	return 0;
}

int watcher_stop(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_join(SPOOLS, argv[0]);

	return unlink(path) < 0 ? fail_errno(e, "find the watcher %s", argv[0]) : 0;
}
