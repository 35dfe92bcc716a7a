#include "agent/chore.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "agent/files.h"
#include "agent/gauge.h"
#include "agent/job.h"
#include "agent/trust.h"
#include "agent/watcher.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/unix_socket.h"
#include "parcel/parcel.h"

/* The stamp of each file as it arrived. Without this, all files are sent back. */
#define STAMPS "/dev/.workspace"
#define IMAGES_WORKSPACE "/.workspace-of-image"

static int do_nothing(char **arguments, const struct user *user, struct err *e)
{
	return 0;
}

static int do_sync(char **arguments, const struct user *user, struct err *e)
{
	sync();
	return 0;
}

static int list_jobs(char **arguments, const struct user *user, struct err *e)
{
	return jobs_list(e);
}

/* The input's end is not passed on, so that the server can take a hang-up for an interruption. */
static int dial(char **arguments, const struct user *user, struct err *e)
{
	static char piece[64 * KiB];
	scoped_fd server = unix_connect(arguments[0], e);
	struct pollfd fds[] = { { server, POLLIN }, { STDIN_FILENO, POLLIN } };

	if (server < 0 || fcntl(server, F_SETFL, 0) < 0)
		return -1;
	while (fds[0].fd >= 0 && poll(fds, ARRAY_SIZE(fds), -1) > 0) {
		struct pollfd *from = &fds[!fds[0].revents];
		const ssize_t got = read(from->fd, piece, sizeof(piece));

		if (got <= 0 || write_all(from == fds ? STDOUT_FILENO : server, piece, got) < 0)
			from->fd = -1;
	}
	return 0;
}

static int trust(char **arguments, const struct user *user, struct err *e)
{
	const int result = trust_install(STDIN_FILENO, e);

	sync(); /* or each clone would write it out */
	return result;
}

static int pack(char **arguments, const struct user *user, struct err *e)
{
	const struct pack_options options = { strtoull(arguments[1], NULL, 10) };

	return parcel_pack(AT_FDCWD, arguments[0], STDOUT_FILENO, &options, e);
}

static int unpack(char **arguments, const struct user *user, struct err *e)
{
	return parcel_unpack(STDIN_FILENO, arguments[0], arguments[1],
			     &(struct unpack_options){ user->uid, user->gid }, e);
}

static void add_stamp(void *stamps, uint64_t stamp)
{
	buffer_append(stamps, &stamp, sizeof(stamp));
}

static int open_workspace(char **arguments, const struct user *user, struct err *e)
{
	scoped_buffer stamps = { 0 };
	const struct unpack_options options = { user->uid, user->gid, add_stamp, &stamps };

	/* As a mount would hide it. It must not reach the host as new files. */
	if (rename(AGENT_WORKSPACE, IMAGES_WORKSPACE) < 0 && errno != ENOENT)
		return fail_errno(e, "move the image's " AGENT_WORKSPACE " aside");
	if (parcel_unpack(STDIN_FILENO, AGENT_WORKSPACE, PARCEL_ROOT, &options, e) < 0)
		return -1;
	if (file_replace(AT_FDCWD, STAMPS, stamps.bytes, stamps.len, IN_CACHE) < 0)
		return fail_errno(e, "write " STAMPS);
	return 0;
}

static bool has_stamp(void *stamps, uint64_t stamp)
{
	return hashes_include(stamps, stamp);
}

static int close_workspace(char **arguments, const struct user *user, struct err *e)
{
	scoped_buffer stamps = { 0 };
	struct pack_options options = { strtoull(arguments[0], NULL, 10), .context = &stamps };

	groups_kill_all();
	if (file_read_at(AT_FDCWD, STAMPS, PARCEL_ENTRIES_MAX * sizeof(uint64_t), &stamps) == 0) {
		hashes_sort(&stamps);
		options.is_unchanged = has_stamp;
	}
	return parcel_pack(AT_FDCWD, AGENT_WORKSPACE "/.", STDOUT_FILENO, &options, e);
}

static const struct {
	const char *name;
	size_t argument_count;
	chore_fn *run;
} chores[] = {
	{ CHORE_NOTHING, 0, do_nothing },
	{ CHORE_SYNC, 0, do_sync },
	{ CHORE_TRUST, 0, trust },
	{ CHORE_PACK, 2, pack },
	{ CHORE_UNPACK, 2, unpack },
	{ CHORE_OPEN_WORKSPACE, 0, open_workspace },
	{ CHORE_CLOSE_WORKSPACE, 1, close_workspace },
	{ CHORE_JOBS, 0, list_jobs },
	{ CHORE_GAUGE, 0, gauge_read },
	{ CHORE_DIAL, 1, dial },
	{ CHORE_STAT, 1, files_stat },
	{ CHORE_LIST, 2, files_list },
	{ CHORE_MAKE_FOLDER, 1, files_make_folder },
	{ CHORE_MOVE, 2, files_move },
	{ CHORE_REMOVE, 1, files_remove },
	{ CHORE_READ, 3, files_read },
	{ CHORE_WRITE, 2, files_write },
	{ CHORE_WATCH, 2, watcher_stream },
	{ CHORE_START_WATCHER, 3, watcher_start },
	{ CHORE_TAKE_EVENTS, 1, watcher_take },
	{ CHORE_STOP_WATCHER, 1, watcher_stop },
};

int chore_do(char **arguments, const struct user *user, struct err *e)
{
	size_t count = 0;

	while (arguments[1 + count])
		count++;
	for (size_t i = 0; i < ARRAY_SIZE(chores); i++) {
		if (strcmp(arguments[0], chores[i].name) == 0 && count == chores[i].argument_count)
			return chores[i].run(arguments + 1, user, e);
	}
	return fail(e, "this sandbox's agent cannot do '%s'; make a new sandbox", arguments[0]);
}
