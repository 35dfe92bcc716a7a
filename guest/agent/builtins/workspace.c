/* The built-ins that fill AGENT_WORKSPACE, and send its changes to the host. */
#include "guest/agent/builtins/workspace.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/agent/cgroup.h"
#include "proto/archive/archive.h"

/*
 * Has a file for each sync, named by its number, with the stamps of the files that the host then
 * had. Without that file, as after a boot or a rollback, all files are sent.
 */
#define STAMPS "/dev/.workspace"
#define IMAGE_WORKSPACE "/.workspace-of-image"

struct stamps {
	struct buffer known, next;
	uint64_t started_at;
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

/* The host may never receive this sync, so the stamps of the @last sync are kept too. */
static int save_stamps(const struct stamps *stamps, const char *last, const char *number,
		       struct err *e)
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

/* Hides the image's own /workspace as a mount would, so that it is not sent as new files. */
static int hide_image_workspace(struct err *e)
{
	if (rename(AGENT_WORKSPACE, IMAGE_WORKSPACE) < 0 && errno != ENOENT)
		return fail_errno(e, "move the image's " AGENT_WORKSPACE " aside");
	return 0;
}

int workspace_open(char **argv, const struct user *user, struct err *e)
{
	scoped(stamps_free) struct stamps stamps = { 0 };
	const struct unpack_options options = {
		.uid = user->uid, .gid = user->gid, .on_file = add_stamp, .context = &stamps
	};

	if (hide_image_workspace(e) < 0 ||
	    archive_unpack(STDIN_FILENO, AGENT_WORKSPACE, ARCHIVE_ROOT, &options, e) < 0)
		return -1;
	return save_stamps(&stamps, "", "0", e);
}

int workspace_mount(char **argv, const struct user *user, struct err *e)
{
	if (hide_image_workspace(e) < 0 || overlay_create(e) < 0)
		return -1;
	return save_stamps(&(struct stamps){ 0 }, "", "0", e);
}

static bool is_known(void *context, uint64_t stamp)
{
	struct stamps *stamps = context;
	const bool is_found = hashes_include(&stamps->known, stamp);

	if (is_found)
		add_stamp(stamps, stamp);
	return is_found;
}

static void on_sent(void *context, const char *path, const struct stat *st, uint64_t hash)
{
	struct stamps *stamps = context;

	if (S_ISREG(st->st_mode) && archive_stamp_is_sure(st, stamps->started_at))
		add_stamp(stamps, archive_stamp(path, st));
}

static int send_changes(char **argv, struct err *e)
{
	scoped(stamps_free) struct stamps stamps = { .started_at = realtime_ns() };
	struct pack_options options = { .size_max = strtoull(argv[0], NULL, 10),
					.is_unchanged = is_known,
					.on_entry = on_sent,
					.context = &stamps,
					.excludes = argv[3] };
	scoped_heap char *last = xasprintf(STAMPS "/%s", argv[1]);
	struct err ignored; /* the next sync then sends all */

	if (overlay_exists() && overlay_check_mounted(e) < 0)
		return -1;
	if (file_read_at(AT_FDCWD, last, ARCHIVE_ENTRIES_MAX * sizeof(uint64_t), &stamps.known) < 0)
		stamps.known.len = 0;
	else if (overlay_scan())
		options.is_untouched = overlay_is_untouched;
	hashes_sort(&stamps.known);
	if (archive_pack(AT_FDCWD, AGENT_WORKSPACE "/.", STDOUT_FILENO, &options, e) < 0)
		return -1;
	save_stamps(&stamps, argv[1], argv[2], &ignored);
	return 0;
}

/* Flushes the disk, or after a crash the files that the host has received would look deleted. */
int workspace_sync(char **argv, const struct user *user, struct err *e)
{
	const int result = send_changes(argv, e);

	sync();
	return result;
}

int workspace_close(char **argv, const struct user *user, struct err *e)
{
	cgroups_kill_all();
	return send_changes(argv, e);
}

/* Flushes the disk, or after a crash the guest would seem to have undone the host's changes. */
int workspace_update(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = xasprintf(STAMPS "/%s", argv[0]);
	scoped_fd known = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	scoped_buffer stamps = { 0 };
	const int result = update_apply(&stamps, e);

	(void)!write_all(known, stamps.bytes, stamps.len); /* or else they are sent back once */
	sync();
	return result;
}
