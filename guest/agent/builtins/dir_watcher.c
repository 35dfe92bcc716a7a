#include "guest/agent/builtins/dir_watcher.h"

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

static int tell(const struct watcher *watcher, enum agent_event event, const char *name,
		struct err *e)
{
	scoped_heap char *path = path_join(watcher->root, name);
	const bool is_gone = event == AGENT_REMOVED || event == AGENT_RENAMED;

	return entry_write_event(event, name, watcher->wants_entries && !is_gone ? path : NULL, e);
}

/* What a new folder got before its watch began is told as created. */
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
		scoped_heap char *beneath = path_join(name, child);

		if ((is_new && tell(watcher, AGENT_CREATED, beneath, e) < 0) ||
		    add_dir(watcher, beneath, is_new, e) < 0)
			return -1;
	}
	return 0;
}

/* Linux reports the changes to a nameless file, such as an upload's spool, under "#INODE". */
static bool is_of_nameless_file(const struct watcher *watcher, const char *name,
				const struct inotify_event *event)
{
	const char *digits = event->name + 1;

	if (!(event->mask & (IN_MODIFY | IN_ATTRIB)) || *event->name != '#' || !*digits ||
	    digits[strspn(digits, "0123456789")])
		return false;

	scoped_heap char *path = path_join(watcher->root, name);
	return lstat(path, &(struct stat){ 0 }) < 0;
}

static int take_event(struct watcher *watcher, const struct inotify_event *event, struct err *e)
{
	if (event->mask & IN_Q_OVERFLOW)
		return entry_write_event(AGENT_OVERFLOW, "", NULL, e);
	if (!event->len)
		return 0;

	scoped_heap char *name = path_join(*dir_of(watcher, event->wd) ?: "", event->name);
	const enum agent_event kind = event->mask & (IN_CREATE | IN_MOVED_TO) ? AGENT_CREATED :
				      event->mask & IN_MODIFY		      ? AGENT_WRITTEN :
				      event->mask & IN_DELETE		      ? AGENT_REMOVED :
				      event->mask & IN_MOVED_FROM	      ? AGENT_RENAMED :
										AGENT_CHANGED_MODE;
	if (is_of_nameless_file(watcher, name, event))
		return 0;
	if (tell(watcher, kind, name, e) < 0)
		return -1;
	if (kind == AGENT_CREATED && (event->mask & IN_ISDIR) && watcher->is_recursive)
		return add_dir(watcher, name, event->mask & IN_CREATE, e);
	return 0;
}

static int take_events(struct watcher *watcher, struct err *e)
{
	static char events[16 * KiB] __attribute__((aligned(__alignof__(struct inotify_event))));
	const ssize_t got = read(watcher->inotify, events, sizeof(events));

	if (got < 0)
		return fail_errno(e, "watch %s", watcher->root);
	for (const char *at = events; at < events + got;) {
		const struct inotify_event *event = (const void *)at;

		if (take_event(watcher, event, e) < 0)
			return -1;
		at += sizeof(*event) + event->len;
	}
	return 0;
}

static int begin(struct watcher *watcher, char **arguments, const struct user *user, struct err *e)
{
	*watcher = (struct watcher){ .inotify = inotify_init1(IN_CLOEXEC),
				     .root = path_resolve(arguments[0], user),
				     .is_recursive = strchr(arguments[1], WATCH_RECURSIVE),
				     .wants_entries = strchr(arguments[1], WATCH_ENTRIES) };
	if (watcher->inotify < 0)
		return fail_errno(e, "watch %s", watcher->root);
	return add_dir(watcher, "", false, e);
}

int watcher_stream(char **arguments, const struct user *user, struct err *e)
{
	struct watcher watcher;
	struct pollfd fds[] = { { -1, POLLIN }, { STDIN_FILENO, POLLIN } };

	if (begin(&watcher, arguments, user, e) < 0 ||
	    entry_write_event(AGENT_NO_EVENT, "", NULL, e) < 0)
		return -1;
	/* In a fork, whose host stayed with the original, the input ends. */
	for (fds[0].fd = watcher.inotify; poll(fds, 2, -1) > 0 && !fds[1].revents;) {
		if (take_events(&watcher, e) < 0)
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

/* Until the spool is removed, which changes its link count. */
static _Noreturn void spool_events(struct watcher *watcher, int removal)
{
	struct pollfd fds[] = { { watcher->inotify, POLLIN }, { removal, POLLIN } };
	struct err e;

	while (poll(fds, ARRAY_SIZE(fds), -1) > 0 && !fds[1].revents) {
		flock(STDOUT_FILENO, LOCK_EX);
		if ((uint64_t)lseek(STDOUT_FILENO, 0, SEEK_END) > SPOOL_MAX ||
		    take_events(watcher, &e) < 0) {
			(void)!entry_write_event(AGENT_OVERFLOW, "", NULL, &e);
			break;
		}
		flock(STDOUT_FILENO, LOCK_UN);
	}
	_exit(EXIT_SUCCESS);
}

int watcher_start(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_join(SPOOLS, arguments[2]);
	scoped_fd removal = inotify_init1(IN_CLOEXEC);
	struct watcher watcher;

	mkdir(SPOOLS, 0700);

	scoped_fd spool = begin(&watcher, arguments, user, e) ?:
				  open_spool(arguments[2], O_CREAT | O_EXCL, e);
	if (spool < 0)
		return -1;

	const pid_t pid = inotify_add_watch(removal, path, IN_ATTRIB) < 0 ? -1 : fork();
	if (pid == 0) {
		setsid();
		dup2(spool, STDOUT_FILENO);
		spool_events(&watcher, removal);
	}
	return pid < 0 ? fail_errno(e, "watch %s", watcher.root) : 0;
}

int watcher_take(char **arguments, const struct user *user, struct err *e)
{
	scoped_fd spool = open_spool(arguments[0], 0, e);
	scoped_buffer events = { 0 };

	if (spool < 0)
		return -1;
	if (flock(spool, LOCK_EX) < 0 || file_read(spool, SIZE_MAX / 2, &events) < 0 ||
	    ftruncate(spool, 0) < 0 || write_all(STDOUT_FILENO, events.bytes, events.len) < 0)
		return fail_errno(e, "read the watcher %s", arguments[0]);
	return 0;
}

int watcher_stop(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_join(SPOOLS, arguments[0]);

	return unlink(path) < 0 ? fail_errno(e, "find the watcher %s", arguments[0]) : 0;
}
