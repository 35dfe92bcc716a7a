#include "sandbox/exec/copy_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/handle.h"
#include "sandbox/workspace/copy_files.h"

#define LIST_SIZE_MAX \
	(ARCHIVE_NAMES_MAX + (ARCHIVE_ENTRIES_MAX + 1) * sizeof(struct archive_header))

uint64_t transfer_size_max(struct vm_size size)
{
	return size.disk_mib * MiB;
}

static int transfer_send(const struct record *record, int parent, const char *path,
			 const struct pack_options *options, struct builtin builtin, struct err *e)
{
	scoped_fd archive = store_temporary_file(e);

	builtin.event = "copy-in";
	builtin.input = archive;
	builtin.output = -1;
	if (archive < 0 || archive_pack(parent, path, archive, options, e) < 0 ||
	    lseek(archive, 0, SEEK_SET) < 0)
		return -1;
	return builtin_run(record, &builtin, e);
}

int transfer_fetch(const struct record *record, struct builtin builtin, struct err *e)
{
	scoped_fd archive = store_temporary_file(e);

	builtin.event = "copy-out";
	builtin.input = -1;
	builtin.output = archive;
	builtin.output_max = transfer_size_max(record->size) + LIST_SIZE_MAX;
	if (archive < 0 || builtin_run(record, &builtin, e) < 0)
		return -1;
	lseek(archive, 0, SEEK_SET);
	return fd_take(&archive);
}

/* What a copy of @path is called in a folder. "a/." and "/" stand for their content. */
static char *name_of_copy(const char *path)
{
	scoped_heap char *copy = xstrdup(path);
	const char *name = basename(copy);

	return xstrdup(*name == '/' || strcmp(name, "..") == 0 ? ARCHIVE_ROOT : name);
}

static char *in_guest(const char *path)
{
	return xasprintf("%s%s", *path == '/' ? "" : "/", path);
}

int sandbox_copy_in(struct sandbox *sandbox, const char *host_path, const char *guest_path,
		    int signal_fd, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	const struct pack_options options = { .size_max = transfer_size_max(record.size) };
	scoped_heap char *name = name_of_copy(host_path), *destination = in_guest(guest_path);
	const struct builtin unpack = {
		.argv = (char *[]){ BUILTIN_UNPACK, destination, name, NULL },
		.user = sandbox_user(sandbox),
		.signal_fd = signal_fd,
		.host_path = host_path,
		.guest_path = destination,
	};

	if (transfer_send(&record, AT_FDCWD, host_path, &options, unpack, e) < 0)
		return wrap(e, "copy %s to %s:%s", host_path, record.id, destination);
	return 0;
}

int transfer_pack(const struct record *record, const char *guest_path, const char *host_path,
		  int signal_fd, struct err *e)
{
	scoped_heap char *source = in_guest(guest_path);
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record->size));
	const struct builtin pack = {
		.argv = (char *[]){ BUILTIN_PACK, source, size_max, NULL },
		.signal_fd = signal_fd,
		.host_path = host_path,
		.guest_path = source,
	};

	return transfer_fetch(record, pack, e);
}

/* An earlier copy may have put the link there. */
static int refuse_link_to_dir(const char *path, struct err *e)
{
	struct stat st;

	if (lstat(path, &st) == 0 && S_ISLNK(st.st_mode) && stat(path, &st) == 0 &&
	    S_ISDIR(st.st_mode))
		return fail(e, "that is a link; if you trust it, add '/' to follow it");
	return 0;
}

int sandbox_copy_out(struct sandbox *sandbox, const char *guest_path, const char *host_path,
		     int signal_fd, struct changes *withheld, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_heap char *name = name_of_copy(guest_path);
	scoped_fd archive = transfer_pack(&record, guest_path, host_path, signal_fd, e);

	if (archive < 0 || refuse_link_to_dir(host_path, e) < 0 ||
	    copy_out_unpack(archive, transfer_size_max(record.size), host_path, name, withheld, e) <
		    0)
		return wrap(e, "copy %s:%s to %s", record.id, guest_path, host_path);
	return 0;
}
