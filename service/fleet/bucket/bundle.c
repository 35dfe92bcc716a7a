#include "service/fleet/bucket/bundle.h"

#include "sandbox/sandbox.h"
#include "service/fleet/bucket/chunk.h"
#include "service/fleet/bucket/file_cache.h"
#include "service/parallel.h"

#define PIECE MiB
#define BLOCK (4 * KiB)
#define TRANSFERS 8
#define UPLOAD_MS_MAX (DAY_MS / 2) /* a sweep leaves a day alone until the next has ended */

/* A file's list has an entry for each piece that is not all zeros. The list is a chunk too. */
struct piece {
	uint64_t offset;
	struct chunk_hash hash;
};

struct transfer {
	json_int_t day;
	int fd;
	uint64_t size;
	struct buffer list; /* of struct piece */
	const char *tenant; /* of an upload, as chunk_hash() takes it */
};

struct upload {
	json_t *bundle;
	int dir;
	const char *tenant;
	bool is_frozen;
};

static void transfer_free(struct transfer *transfer)
{
	fd_drop(&transfer->fd);
	buffer_free(&transfer->list);
}
#define scoped_transfer scoped(transfer_free) struct transfer
#define pieces_of(transfer) ((struct piece *)(transfer)->list.bytes)
#define count_pieces(transfer) ((transfer)->list.len / sizeof(struct piece))

static int upload_piece(void *context, size_t index, struct err *e)
{
	const struct transfer *transfer = context;
	struct piece *piece = &pieces_of(transfer)[index];
	const size_t len = min_u64(transfer->size - piece->offset, PIECE);
	scoped_heap uint8_t *bytes = xzalloc(len);

	if (pread_all(transfer->fd, bytes, len, (off_t)piece->offset) < 0)
		return fail_errno(e, "read it");
	if (is_zero(bytes, len))
		return 0;
	piece->hash = chunk_hash(transfer->tenant, bytes, len);
	return chunk_upload(transfer->day, piece->hash, bytes, len, e);
}

/* The list goes last, so a list in the bucket has all its pieces there. */
static int upload_pieces(struct transfer *transfer, struct chunk_hash *hash, struct err *e)
{
	size_t kept = 0;

	for (off_t at = 0; (at = lseek(transfer->fd, at, SEEK_DATA)) >= 0; at += PIECE) {
		at = ALIGN_DOWN(at, (off_t)PIECE);
		buffer_append(&transfer->list, &(struct piece){ .offset = at },
			      sizeof(struct piece));
	}
	if (errno != ENXIO)
		return fail_errno(e, "read it");
	if (transfer->list.len > CHUNK_MAX)
		return fail(e, "it holds over a TiB; keep less in it");
	if (parallel_for(count_pieces(transfer), TRANSFERS, upload_piece, transfer, e) < 0)
		return -1;
	for (size_t i = 0; i < count_pieces(transfer); i++) {
		if (!is_zero(pieces_of(transfer)[i].hash.bytes, sizeof(struct chunk_hash)))
			pieces_of(transfer)[kept++] = pieces_of(transfer)[i];
	}
	transfer->list.len = kept * sizeof(struct piece);
	*hash = chunk_hash(transfer->tenant, transfer->list.bytes, transfer->list.len);
	return chunk_upload(transfer->day, *hash, transfer->list.bytes, transfer->list.len, e);
}

/* Uploads of a shared file run one at a time, so that it is read once in a day. */
static int upload_shared(struct transfer *transfer, const struct stat *st, struct chunk_hash *hash,
			 struct err *e)
{
	scoped_heap char *job = xasprintf("upload %ju", (uintmax_t)st->st_ino);
	scoped_fd lock = store_lock(job, e);
	scoped_heap char *known = file_cache_find(st);
	char text[TOKEN_SIZE];

	if (lock < 0)
		return -1;
	*hash = chunk_hash_parse(known ?: "");

	const int exists = known ? chunk_exists(transfer->day, *hash, e) : 0;
	if (exists)
		return exists < 0 ? -1 : 0;
	if (upload_pieces(transfer, hash, e) < 0)
		return -1;
	/* The list's old name was from another key. A file with two names is never swept. */
	if (known && strcmp(known, chunk_hash_print(*hash, text)) != 0)
		file_cache_remove(known);
	return 0;
}

static int upload_file(const struct upload *upload, const char *name, const struct stat *st,
		       struct err *e)
{
	scoped_transfer transfer = {
		.day = number_at(upload->bundle, "day"),
		.fd = openat(upload->dir, name, O_RDONLY | O_CLOEXEC),
		.size = st->st_size,
		.tenant = sandbox_file_is_from_base(name) ? NULL : upload->tenant,
	};
	const bool is_shared = upload->is_frozen || st->st_nlink > 1; /* and so never written */
	struct chunk_hash hash;
	char text[TOKEN_SIZE];

	if (transfer.fd < 0)
		return fail_errno(e, "open %s", name);
	if ((is_shared ? upload_shared(&transfer, st, &hash, e) :
			 upload_pieces(&transfer, &hash, e)) < 0)
		return wrap(e, "upload %s", name);
	chunk_hash_print(hash, text);
	if (is_shared)
		file_cache_add(text, upload->dir, name);
	return json_array_append_new(json_object_get(upload->bundle, "files"),
				     json_pack("{ss sI ss sb}", "name", name, "size",
					       (json_int_t)st->st_size, "list", text, "is_shared",
					       is_shared));
}

static bool is_local_only(const char *name)
{
	return strcmp(name, OWNERSHIP_FILE) == 0 || has_prefix(name, "command.") ||
	       strstr(name, ".part");
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's snapshots are one level down */
static int upload_dir(const struct upload *upload, const char *path, struct err *e)
{
	scoped_listing *listing = listing_open(upload->dir, path ?: ".");
	struct stat st;

	if (!listing)
		return fail_errno(e, "list a folder of the store");
	for (const char *entry; (entry = listing_next(listing));) {
		scoped_heap char *name = path ? xasprintf("%s/%s", path, entry) : xstrdup(entry);

		if (is_local_only(entry))
			continue;
		if (fstatat(upload->dir, name, &st, 0) < 0)
			return fail_errno(e, "find %s", name);
		if ((S_ISREG(st.st_mode) && upload_file(upload, name, &st, e) < 0) ||
		    (S_ISDIR(st.st_mode) && !path && upload_dir(upload, name, e) < 0))
			return -1;
	}
	return 0;
}

json_t *bundle_upload(int dir, const char *tenant, bool is_frozen, struct err *e)
{
	const json_int_t began = now_ms();
	json_auto_t *bundle = json_pack("{sI s[]}", "day", began / DAY_MS, "files");
	const struct upload upload = {
		.bundle = bundle, .dir = dir, .tenant = tenant, .is_frozen = is_frozen
	};

	if (upload_dir(&upload, NULL, e) < 0)
		return NULL;
	if (now_ms() - began > UPLOAD_MS_MAX)
		return fail_null(e, ERR_OTHER, "the upload took over 12 hours; try again");
	return json_incref(bundle);
}

/* Zeros stay holes. */
static int fetch_piece(void *context, size_t index, struct err *e)
{
	const struct transfer *transfer = context;
	const struct piece *piece = &pieces_of(transfer)[index];
	scoped_buffer content = { 0 };

	if (chunk_fetch(transfer->day, piece->hash, &content, e) < 0)
		return -1;
	for (size_t start = 0, end = 0; start < content.len; start = end += BLOCK) {
		while (end < content.len &&
		       !is_zero(content.bytes + end, min_u64(content.len - end, BLOCK)))
			end += BLOCK;
		if (pwrite_all(transfer->fd, content.bytes + start,
			       min_u64(end, content.len) - start,
			       (off_t)(piece->offset + start)) < 0)
			return fail_errno(e, "write to the store");
	}
	return 0;
}

static int fetch_list(struct transfer *transfer, json_t *file, struct err *e)
{
	return chunk_fetch(transfer->day, chunk_hash_parse(text_at(file, "list")), &transfer->list,
			   e);
}

static int fetch_content(json_int_t day, json_t *file, int dir, struct err *e)
{
	scoped_transfer transfer = { .day = day,
				     .fd = openat(dir, text_at(file, "name"),
						  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) };

	if (transfer.fd < 0 || ftruncate(transfer.fd, number_at(file, "size")) < 0)
		return fail_errno(e, "write to the store");
	if (fetch_list(&transfer, file, e) < 0 ||
	    parallel_for(count_pieces(&transfer), TRANSFERS, fetch_piece, &transfer, e) < 0)
		return -1;
	return fsync(transfer.fd) < 0 ? fail_errno(e, "write to the store") : 0;
}

static int fetch_file(json_int_t day, json_t *file, int dir, struct err *e)
{
	const char *name = text_at(file, "name"), *hash = text_at(file, "list");
	scoped_heap char *parent = strndup(name, strcspn(name, "/"));

	if (strchr(name, '/'))
		mkdirat(dir, parent, 0700);
	if (!flag_at(file, "is_shared", false))
		return fetch_content(day, file, dir, e);

	scoped_fd lock = store_lock(hash, e);
	if (lock < 0 || (!file_cache_link(hash, dir, name) && fetch_content(day, file, dir, e) < 0))
		return -1;
	file_cache_add(hash, dir, name);
	return 0;
}

int bundle_fetch(json_t *bundle, int dir, struct err *e)
{
	json_t *file;
	size_t i;

	json_array_foreach(json_object_get(bundle, "files"), i, file) {
		if (fetch_file(number_at(bundle, "day"), file, dir, e) < 0)
			return wrap(e, "fetch its file %s", text_at(file, "name"));
	}
	return 0;
}

/* Returns whether the name is new. */
static bool add_name(json_t *names, json_int_t day, struct chunk_hash hash)
{
	scoped_heap char *key = chunk_key(day, hash);
	const char *name = key + strlen(CHUNKS);

	return !json_object_get(names, name) && json_object_set(names, name, json_null()) == 0;
}

int bundle_add_chunk_names(json_t *bundle, json_t *names, struct err *e)
{
	json_t *file;
	size_t i;

	json_array_foreach(json_object_get(bundle, "files"), i, file) {
		scoped_transfer transfer = { .day = number_at(bundle, "day"), .fd = -1 };

		if (add_name(names, transfer.day, chunk_hash_parse(text_at(file, "list"))) &&
		    fetch_list(&transfer, file, e) < 0)
			return -1;
		for (size_t k = 0; k < count_pieces(&transfer); k++)
			add_name(names, transfer.day, pieces_of(&transfer)[k].hash);
	}
	return 0;
}
