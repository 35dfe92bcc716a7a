#include "sandbox/baseline.h"

#include "base/channel.h"
#include "base/file.h"

#define MAGIC "WICKWORK"
#define FORMAT_VERSION 1

struct header {
	char magic[8];
	uint64_t version, sync_number;
};

/* Followed by the path, and a NUL. */
struct stored_item {
	uint32_t type, mode;
	uint64_t hash, stamp;
};

#define BASE_MAX (PARCEL_NAMES_MAX + PARCEL_ENTRIES_MAX * (sizeof(struct stored_item) + 1) + KiB)

int baseline_save(int folder, const char *name, const struct index *index, uint64_t sync_number,
		  struct err *e)
{
	const struct header header = { MAGIC, FORMAT_VERSION, sync_number };
	scoped_buffer file = { 0 };

	buffer_append(&file, &header, sizeof(header));
	for (size_t i = 0; i < index_count(index); i++) {
		const struct item *item = index_at(index, i);
		const struct stored_item stored = { item->entry.header.type,
						    item->entry.header.mode, item->hash,
						    item->stamp };

		buffer_append(&file, &stored, sizeof(stored));
		buffer_append(&file, item->entry.path, strlen(item->entry.path) + 1);
	}
	if (file_replace(folder, name, file.bytes, file.len, ON_DISK) < 0)
		return fail_errno(e, "write the workspace's list of files to the store");
	return 0;
}

int baseline_load(int folder, const char *name, struct index *index, uint64_t *sync_number,
		  struct err *e)
{
	scoped_buffer file = { 0 };
	struct header header;
	struct stored_item stored;

	if (file_read_at(folder, name, BASE_MAX, &file) < 0)
		return fail_errno(e, "read the workspace's list of files");

	struct message rest = { .bytes = file.bytes, .len = file.len };
	if (!message_take(&rest, &header, sizeof(header)) ||
	    memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
	    header.version != FORMAT_VERSION)
		return fail(e, "the workspace's list of files is damaged, or from a later release");
	if (sync_number)
		*sync_number = header.sync_number;
	for (const char *path;
	     message_take(&rest, &stored, sizeof(stored)) && (path = message_take_text(&rest));) {
		struct item *item =
			index_add(index, &(struct parcel_entry){
						 { stored.type, .mode = stored.mode }, path, "" });

		item->hash = stored.hash;
		item->stamp = stored.stamp;
	}
	return 0;
}
