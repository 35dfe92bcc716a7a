#include "sandbox/transfer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>

#include "base/fd.h"
#include "parcel/index.h"
#include "sandbox/store.h"

#define LIST_SIZE_MAX (PARCEL_NAMES_MAX + (PARCEL_ENTRIES_MAX + 1) * sizeof(struct parcel_header))

uint64_t transfer_size_max(const struct record *record)
{
	return record->size.disk_mib * MiB;
}

int transfer_fetch(struct record *record, struct chore chore, struct err *e)
{
	scoped_fd parcel = store_nameless_file(e);

	chore.input = -1;
	chore.output = parcel;
	chore.output_max = transfer_size_max(record) + LIST_SIZE_MAX;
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
	const struct pack_options options = { transfer_size_max(record) };
	scoped_heap char *name = name_of_copy(host_path), *destination = in_guest(guest_path);
	scoped_fd parcel = store_nameless_file(e);
	const struct chore unpack = {
		.arguments = (char *[]){ CHORE_UNPACK, destination, name, NULL },
		.user = json_string_value(
			json_object_get(json_object_get(record->json, "settings"), "user")),
		.input = parcel,
		.output = -1,
		.signal_fd = signal_fd,
		.event = "copy-in",
		.host_path = host_path,
		.guest_path = destination,
	};

	if (parcel < 0 || parcel_pack(AT_FDCWD, host_path, parcel, &options, e) < 0 ||
	    lseek(parcel, 0, SEEK_SET) < 0 || visit_chore(record, &unpack, e) < 0)
		return wrap(e, "copy %s to %s:%s", host_path, record->id, destination);
	return 0;
}

int transfer_out(struct record *record, const char *guest_path, const char *host_path,
		 int signal_fd, struct err *e)
{
	scoped_heap char *source = in_guest(guest_path), *name = name_of_copy(source);
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record));
	const struct chore pack = {
		.arguments = (char *[]){ CHORE_PACK, source, size_max, NULL },
		.signal_fd = signal_fd,
		.event = "copy-out",
		.host_path = host_path,
		.guest_path = source,
	};
	scoped_fd parcel = transfer_fetch(record, pack, e);
	scoped_index index = { 0 };

	if (parcel < 0 || index_read(&index, parcel, e) < 0 || lseek(parcel, 0, SEEK_SET) < 0 ||
	    parcel_unpack(parcel, host_path, name, &(struct unpack_options){ -1, -1 }, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, source, host_path);
	return 0;
}
