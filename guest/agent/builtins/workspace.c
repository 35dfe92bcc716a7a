#include "guest/agent/builtins/workspace.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/agent/builtins/workspace_overlay.h"
#include "guest/agent/builtins/workspace_update.h"
#include "guest/agent/cgroup.h"
#include "proto/archive/archive.h"

/*
 * For a sync's number, the stamp of each file that the host then had. Without them, as after a boot
 * or a rollback, all files are sent.
 */
#define STAMPS "/dev/.workspace"
#define IMAGES_WORKSPACE "/.workspace-of-image"

struct stamps {
	struct buffer known, next;
	uint64_t began;
};

static void stamps_free(struct stamps *stamps)
{
	buffer_free(&stamps->known);
	buffer_free(&stamps->next);
}

static void add_stamp(void *stamps, uint64_t stamp)
{
	buffer_append(&((struct stamps *)stamps)->next, &stamp, sizeof(stamp));
}

/* The host may not get this sync, so the last one's stay too. */
static int save(const struct stamps *stamps, const char *last, const char *number, struct err *e)
{
	mkdir(STAMPS, 0700);

	scoped_listing *listing = listing_open(AT_FDCWD, STAMPS);
	for (const char *name; (name = listing_next(listing));) {
		if (strcmp(name, last) != 0)
			unlinkat(listing_fd(listing), name, 0);
	}
	if (file_replace(listing_fd(listing), number, stamps->next.bytes, stamps->next.len,
			 IN_CACHE) < 0)
		return fail_errno(e, "write to " STAMPS);
	return 0;
}

/* As a mount would hide it. It must not reach the host as new files. */
static int move_images_aside(struct err *e)
{
	if (rename(AGENT_WORKSPACE, IMAGES_WORKSPACE) < 0 && errno != ENOENT)
		return fail_errno(e, "move the image's " AGENT_WORKSPACE " aside");
	return 0;
}

int workspace_open(char **arguments, const struct user *user, struct err *e)
{
	scoped(stamps_free) struct stamps stamps = { 0 };
	const struct unpack_options options = {
		.uid = user->uid, .gid = user->gid, .on_file = add_stamp, .context = &stamps
	};

	if (move_images_aside(e) < 0 ||
	    archive_unpack(STDIN_FILENO, AGENT_WORKSPACE, ARCHIVE_ROOT, &options, e) < 0)
		return -1;
	return save(&stamps, "", "0", e);
}

int workspace_mount(char **arguments, const struct user *user, struct err *e)
{
	if (move_images_aside(e) < 0 || stock_begin_overlay(e) < 0)
		return -1;
	return save(&(struct stamps){ 0 }, "", "0", e);
}

static bool is_known(void *context, uint64_t stamp)
{
	struct stamps *stamps = context;
	const bool is_among = hashes_include(&stamps->known, stamp);

	if (is_among)
		add_stamp(stamps, stamp);
	return is_among;
}

static void on_sent(void *context, const char *path, const struct stat *st, uint64_t hash)
{
	struct stamps *stamps = context;

	if (S_ISREG(st->st_mode) && archive_stamp_is_sure(st, stamps->began))
		add_stamp(stamps, archive_stamp(path, st));
}

static int send_changes(char **arguments, struct err *e)
{
	scoped(stamps_free) struct stamps stamps = { .began = realtime_ns() };
	struct pack_options options = { .size_max = strtoull(arguments[0], NULL, 10),
					.is_unchanged = is_known,
					.on_entry = on_sent,
					.context = &stamps,
					.excludes = arguments[3] };
	scoped_heap char *last = xasprintf(STAMPS "/%s", arguments[1]);
	struct err ignored; /* the next sync then sends all */

	if (stock_has_overlay() && stock_check_mounted(e) < 0)
		return -1;
	if (file_read_at(AT_FDCWD, last, ARCHIVE_ENTRIES_MAX * sizeof(uint64_t), &stamps.known) < 0)
		stamps.known.len = 0;
	else if (stock_survey())
		options.is_untouched = stock_is_untouched;
	hashes_sort(&stamps.known);
	if (archive_pack(AT_FDCWD, AGENT_WORKSPACE "/.", STDOUT_FILENO, &options, e) < 0)
		return -1;
	save(&stamps, arguments[1], arguments[2], &ignored);
	return 0;
}

/* After a crash, what the host has and the disk lacks would look deleted. */
int workspace_sync(char **arguments, const struct user *user, struct err *e)
{
	const int result = send_changes(arguments, e);

	sync();
	return result;
}

int workspace_close(char **arguments, const struct user *user, struct err *e)
{
	groups_kill_all();
	return send_changes(arguments, e);
}

/* After a crash, what the disk lacks of the host's changes would look undone by the guest. */
int workspace_update(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = xasprintf(STAMPS "/%s", arguments[0]);
	scoped_fd known = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	scoped_buffer stamps = { 0 };
	const int result = update_apply(&stamps, e);

	(void)!write_all(known, stamps.bytes, stamps.len); /* or those files are sent back once */
	sync();
	return result;
}
