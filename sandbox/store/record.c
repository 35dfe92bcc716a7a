#include "sandbox/store/record.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/store/disk_reserve.h"

#define RECORD_VERSION 1
#define REMOVER "wick rm"
#define HEADER_SIZE 64 /* covers a state file's checksum and a layer's id */

static const char *const state_names[] = { "running", "paused", "snapshot" };

#define STORED_SETTINGS (SETTINGS_SIZE | SETTINGS_LIMITS | SETTINGS_LIFETIME)

void record_close(struct record *record)
{
	fd_drop(&record->dir);
	json_decref(record->json);
	record->json = NULL;
}

struct record record_copy(const struct record *record)
{
	json_incref(record->json);
	return *record;
}

void record_copy_free(struct record *copy)
{
	json_decref(copy->json);
}

static bool parse_chain(struct chain *chain, json_t *list, size_t max)
{
	chain->count = json_array_size(list);
	for (size_t i = 0; i < chain->count && i < max; i++)
		chain->numbers[i] = json_integer_value(json_array_get(list, i));
	return json_is_array(list) && chain->count <= max;
}

static bool parse(struct record *record)
{
	const char *id, *identity, *state, *checksum;
	json_t *layers, *memories;
	struct sandbox_spec spec;

	if (json_unpack(record->json, "{ss ss ss ss so so}", "id", &id, "identity", &identity,
			"state", &state, "seal", &checksum, "layers", &layers, "memories",
			&memories) < 0 ||
	    snprintf(record->id, sizeof(record->id), "%s", id) > SANDBOX_ID_MAX)
		return false;
	record->identity = strtoull(identity, NULL, 16);
	record->checksum = strtoull(checksum, NULL, 16);
	record->next_number = number_at(record->json, "next_number");
	settings_load(&spec, STORED_SETTINGS, record->json);
	record->size = spec.size;
	record->limits = spec.limits;
	for (record->state = 0; strcmp(state, state_names[record->state]) != 0; record->state++) {
		if (record->state == RECORD_SNAPSHOT)
			return false;
	}
	return parse_chain(&record->layers, layers, VM_LAYERS_MAX) && record->layers.count &&
	       parse_chain(&record->memories, memories, VM_MEMORIES_MAX);
}

int record_load(struct record *record, struct err *e)
{
	struct record fresh = { .dir = record->dir };

	fresh.json = store_read_description(record->dir, RECORD_DESCRIPTION, RECORD_VERSION,
					    REMOVER, e);
	if (!fresh.json)
		return -1;
	if (!parse(&fresh)) {
		json_decref(fresh.json);
		return fail(e,
			    "its " RECORD_DESCRIPTION " is damaged; remove it with '" REMOVER "'");
	}
	json_decref(record->json);
	*record = fresh;
	return 0;
}

static json_t *print_chain(const struct chain *chain)
{
	json_t *list = json_array();

	for (size_t i = 0; i < chain->count; i++)
		json_array_append_new(list, json_integer(chain->numbers[i]));
	return list;
}

json_t *record_print(const struct record *record)
{
	json_t *json = json_pack("{si ss ss so so so so}", "version", RECORD_VERSION, "id",
				 record->id, "state", state_names[record->state], "identity",
				 json_sprintf("%016" PRIx64, record->identity), "seal",
				 json_sprintf("%016" PRIx64, record->checksum), "layers",
				 print_chain(&record->layers), "memories",
				 print_chain(&record->memories));

	settings_store(&(struct sandbox_spec){ .size = record->size, .limits = record->limits },
		       STORED_SETTINGS, json);
	json_object_set_new(json, "next_number", json_integer(record->next_number));
	json_object_update_missing(json, record->json);
	return json;
}

int record_save(const struct record *record, enum durability durability, struct err *e)
{
	json_auto_t *json = record_print(record);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	if (file_replace(record->dir, RECORD_DESCRIPTION, text, strlen(text), durability) < 0)
		return fail_errno(e, "write " RECORD_DESCRIPTION " to the store");
	return 0;
}

static char *file_name(const char *kind, uint32_t number)
{
	return xasprintf("%s.%u", kind, number);
}

int record_open(const struct record *record, const char *kind, uint32_t number, int flags,
		struct err *e)
{
	scoped_heap char *name = file_name(kind, number);
	const int fd = openat(record->dir, name, flags | O_CLOEXEC, 0600);

	if (fd >= 0)
		return fd;
	if (errno == ENOENT && !(flags & O_CREAT))
		return fail_as(e, ERR_CORRUPT, "its file %s is missing from the store", name);
	return fail_errno(e, "open its file %s", name);
}

int record_check_memory_files(const struct record *record, struct err *e)
{
	static const char *const kinds[] = { RECORD_STATE, RECORD_MEMORY };

	for (size_t i = 0; i < record->memories.count; i++) {
		for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
			scoped_fd fd = record_open(record, kinds[k], record->memories.numbers[i],
						   O_RDONLY, e);

			if (fd < 0)
				return -1;
		}
	}
	return 0;
}

int record_link_file(int from_dir, const char *from_name, int dir, const char *name, struct err *e)
{
	if (hard_link(from_dir, from_name, dir, name) == 0)
		return 0;
	if (errno == ENOENT)
		return fail_as(e, ERR_CORRUPT, "its file %s is missing from the store", from_name);
	return fail_errno(e, "link to %s in the store", from_name);
}

static uint64_t hash_header(const struct record *record, const char *kind,
			    const struct chain *chain, uint64_t seed)
{
	uint8_t header[HEADER_SIZE] = { 0 };
	struct err ignored;

	if (chain->count) {
		scoped_fd fd = record_open(record, kind, chain->numbers[chain->count - 1], O_RDONLY,
					   &ignored);
		(void)!read(fd, header, sizeof(header));
	}
	return XXH64(header, sizeof(header), seed);
}

uint64_t record_checksum(const struct record *record)
{
	return hash_header(record, RECORD_LAYER, &record->layers,
			   hash_header(record, RECORD_STATE, &record->memories, 0));
}

struct stat record_stat_layer(const struct record *record, size_t level)
{
	scoped_heap char *name = file_name(RECORD_LAYER, record->layers.numbers[level]);
	struct stat st = { 0 };

	fstatat(record->dir, name, &st, 0);
	return st;
}

struct stat record_stat_top(const struct record *record)
{
	return record_stat_layer(record, record->layers.count - 1);
}

bool record_waits_for_space(const struct record *record)
{
	const ino_t inode = record_stat_top(record).st_ino;

	return inode && reserve_blocks_writes(inode);
}

/* During a fork, the monitor still writes to the layer below the top. */
void record_await_last_write(const struct record *record)
{
	const struct chain *layers = &record->layers;
	struct err ignored;

	for (size_t level = layers->count - min_u64(layers->count, 2); level < layers->count;
	     level++) {
		scoped_fd fd = record_open(record, RECORD_LAYER, layers->numbers[level], O_RDONLY,
					   &ignored);

		TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &(struct flock){ .l_type = F_RDLCK }));
		fdatasync(fd);
	}
}

static int link_chain(const struct record *record, const char *kind, const struct chain *chain,
		      int dir, struct err *e)
{
	for (size_t i = 0; i < chain->count; i++) {
		scoped_heap char *name = file_name(kind, chain->numbers[i]);

		if (record_link_file(record->dir, name, dir, name, e) < 0)
			return -1;
	}
	return 0;
}

static struct chain newest_memory(const struct record *record)
{
	const struct chain *all = &record->memories;

	return all->count ?
		       (struct chain){ .numbers = { all->numbers[all->count - 1] }, .count = 1 } :
		       *all;
}

/* A sandbox that has not been saved since it was made has no such file. */
static int link_mounts(const struct record *record, int dir, struct err *e)
{
	const struct chain newest = newest_memory(record);

	if (!json_object_get(record->json, "mounts"))
		return 0;
	return link_chain(record, RECORD_MOUNTS, &newest, dir, e) < 0 && e->code != ERR_CORRUPT ?
		       -1 :
		       0;
}

int record_link_blobs(const struct record *record, int dir, struct err *e)
{
	scoped_listing *listing = listing_open(record->dir, ".");

	for (const char *name; (name = listing_next(listing));) {
		if (strncmp(name, RECORD_BLOBS, strlen(RECORD_BLOBS)) == 0 &&
		    hard_link(record->dir, name, dir, name) < 0 && errno != EEXIST &&
		    errno != ENOENT)
			return fail_errno(e, "link to %s in the store", name);
	}
	return 0;
}

int record_link_files(const struct record *record, int dir, struct err *e)
{
	struct record copy = *record;

	copy.dir = dir;
	if (record_link_file(record->dir, RECORD_DISK, dir, RECORD_DISK, e) < 0 ||
	    record_link_file(record->dir, RECORD_CA, dir, RECORD_CA, e) < 0 ||
	    link_chain(record, RECORD_LAYER, &record->layers, dir, e) < 0 ||
	    link_chain(record, RECORD_STATE, &record->memories, dir, e) < 0 ||
	    link_chain(record, RECORD_MEMORY, &record->memories, dir, e) < 0 ||
	    link_mounts(record, dir, e) < 0)
		return -1;
	if (hard_link(record->dir, RECORD_WORKSPACE, dir, RECORD_WORKSPACE) < 0 && errno != ENOENT)
		return fail_errno(e, "link to " RECORD_WORKSPACE " in the store");
	if (record_link_blobs(record, dir, e) < 0)
		return -1;
	if (record->memories.count && job_files_copy(record, dir, e) < 0)
		return -1;
	return record_save(&copy, IN_CACHE, e);
}

bool sandbox_file_is_from_base(const char *name)
{
	static const char *const names[] = { RECORD_DISK,	RECORD_WORKING_SET,
					     RECORD_CA,		RECORD_LAYER ".0",
					     RECORD_STATE ".0", RECORD_MEMORY ".0" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

static bool is_stray(const char *name, const char *kind, const struct chain *chain)
{
	const size_t len = strlen(kind);
	uint64_t number;

	if (strncmp(name, kind, len) != 0 || name[len] != '.' ||
	    !parse_u64(name + len + 1, strlen(name + len + 1), UINT32_MAX, &number))
		return false;
	for (size_t i = 0; i < chain->count; i++) {
		if (chain->numbers[i] == number)
			return false;
	}
	return true;
}

int record_set_flag(const struct record *record, const char *name)
{
	return mknodat(record->dir, name, S_IFREG | 0600, 0);
}

bool record_has_flag(const struct record *record, const char *name)
{
	return faccessat(record->dir, name, F_OK, 0) == 0;
}

void record_remove_strays(const struct record *record)
{
	scoped_listing *listing = listing_open(record->dir, ".");
	const struct chain newest = newest_memory(record);

	for (const char *name; (name = listing_next(listing));) {
		if (is_stray(name, RECORD_LAYER, &record->layers) ||
		    is_stray(name, RECORD_MOUNTS, &newest) ||
		    is_stray(name, RECORD_STATE, &record->memories) ||
		    is_stray(name, RECORD_MEMORY, &record->memories))
			unlinkat(record->dir, name, 0);
	}
}
