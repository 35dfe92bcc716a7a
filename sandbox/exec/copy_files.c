#include "sandbox/exec/copy_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>

#include "base/fd.h"
#include "sandbox/store/store.h"
#include "sandbox/workspace/copy_out.h"

#define LIST_SIZE_MAX (PARCEL_NAMES_MAX + (PARCEL_ENTRIES_MAX + 1) * sizeof(struct parcel_header))

uint64_t transfer_size_max(struct vm_size size)
{
	return size.disk_mib * MiB;
}

static int transfer_send(struct record *record, int parent, const char *path,
			 const struct pack_options *options, struct chore chore, struct err *e)
{
	scoped_fd parcel = store_nameless_file(e);

	chore.event = "copy-in";
	chore.input = parcel;
	chore.output = -1;
	if (parcel < 0 || parcel_pack(parent, path, parcel, options, e) < 0 ||
	    lseek(parcel, 0, SEEK_SET) < 0)
		return -1;
	return visit_chore(record, &chore, e);
}

int transfer_fetch(struct record *record, struct chore chore, struct err *e)
{
	scoped_fd parcel = store_nameless_file(e);

	chore.event = "copy-out";
	chore.input = -1;
	chore.output = parcel;
	chore.output_max = transfer_size_max(record->size) + LIST_SIZE_MAX;
	if (parcel < 0 || visit_chore(record, &chore, e) < 0)
		return -1;
	lseek(parcel, 0, SEEK_SET);
	return fd_take(&parcel);
}

/* What a copy of @path is called in a folder. "a/." and "/" stand for their content. */
static char *name_of_copy(const char *path)
{
	scoped_heap char *copy = xstrdup(path);
	const char *name = basename(copy);

	return xstrdup(*name == '/' || strcmp(name, "..") == 0 ? PARCEL_ROOT : name);
}

static char *in_guest(const char *path)
{
	return xasprintf("%s%s", *path == '/' ? "" : "/", path);
}

int transfer_in(struct record *record, const char *host_path, const char *guest_path, int signal_fd,
		struct err *e)
{
	const struct pack_options options = { transfer_size_max(record->size) };
	scoped_heap char *name = name_of_copy(host_path), *destination = in_guest(guest_path);
	json_auto_t *settings = json_incref(json_object_get(record->json, "settings"));
	const struct chore unpack = {
		.arguments = (char *[]){ CHORE_UNPACK, destination, name, NULL },
		.user = json_string_value(json_object_get(settings, "user")),
		.signal_fd = signal_fd,
		.host_path = host_path,
		.guest_path = destination,
	};

	if (transfer_send(record, AT_FDCWD, host_path, &options, unpack, e) < 0)
		return wrap(e, "copy %s to %s:%s", host_path, record->id, destination);
	return 0;
}

int transfer_pack(struct record *record, const char *guest_path, const char *host_path,
		  int signal_fd, struct err *e)
{
	scoped_heap char *source = in_guest(guest_path);
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record->size));
	const struct chore pack = {
		.arguments = (char *[]){ CHORE_PACK, source, size_max, NULL },
		.signal_fd = signal_fd,
		.host_path = host_path,
		.guest_path = source,
	};

	return transfer_fetch(record, pack, e);
}

/* An earlier copy may have put the link there. */
static int refuse_link_to_folder(const char *path, struct err *e)
{
	struct stat st;

	if (lstat(path, &st) == 0 && S_ISLNK(st.st_mode) && stat(path, &st) == 0 &&
	    S_ISDIR(st.st_mode))
		return fail(e, "that is a link; if you trust it, add '/' to follow it");
	return 0;
}

int transfer_out(struct record *record, const char *guest_path, const char *host_path,
		 int signal_fd, struct changes *held, struct err *e)
{
	scoped_heap char *name = name_of_copy(guest_path);
	scoped_fd parcel = transfer_pack(record, guest_path, host_path, signal_fd, e);

	if (parcel < 0 || refuse_link_to_folder(host_path, e) < 0 ||
	    copy_out_unpack(parcel, transfer_size_max(record->size), host_path, name, held, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, guest_path, host_path);
	return 0;
}
