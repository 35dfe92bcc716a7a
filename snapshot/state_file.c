#include "snapshot/state_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#define XXH_INLINE_ALL /* the library is one object, of which this needs a twentieth */
#include <xxhash.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/file_ref.h"

#define MAGIC "WICKSNAP"

/* This layout holds for every version, so that any release can say what a file is. */
struct header {
	char magic[8];
	uint32_t version;
	uint32_t machine;
	uint64_t body_len;
	uint64_t checksum;
};
_Static_assert(sizeof(struct header) == 32, "the header has no padding");

void state_file_free(struct state_file *file)
{
	buffer_free(&file->body);
}

static uint64_t checksum(const struct header *header, const struct buffer *body)
{
	return XXH64(body->bytes, body->len, XXH64(header, offsetof(struct header, checksum), 0));
}

static bool is_from_firecracker(const struct header *header)
{
	/* The half of Firecracker's magic number that all its architectures share. */
	return memmem(header, 16, "\x84\x19\x10\x07", 4) != NULL;
}

static int read_header(struct header *header, int fd, uint64_t size, struct err *e)
{
	if (pread_all(fd, header, min_u64(size, sizeof(*header)), 0) < 0)
		return fail_errno(e, "read");
	if (is_from_firecracker(header))
		return fail_as(e, ERR_INCOMPATIBLE,
			       "Firecracker wrote it, in a format that Wick does not read; "
			       "boot the guest under Wick and take a new snapshot");
	if (memcmp(header->magic, MAGIC, min_u64(size, strlen(MAGIC))) != 0)
		return fail_as(e, ERR_CORRUPT,
			       "not a Wick state file; give the snapshot_path of a snapshot");
	if (size < sizeof(*header) || header->body_len > size - sizeof(*header))
		return fail_as(e, ERR_CORRUPT,
			       "truncated after %" PRIu64
			       " bytes; copy it again or take a new snapshot",
			       size);
	if (header->body_len > STATE_FILE_MAX)
		return fail_as(e, ERR_CORRUPT, "larger than %" PRIu64 " MiB; take a new snapshot",
			       STATE_FILE_MAX / MiB);
	return 0;
}

int state_file_read(struct state_file *file, int fd, uint64_t size, uint32_t machine, struct err *e)
{
	struct header header = { 0 };

	if (read_header(&header, fd, size, e) < 0)
		return -1;
	if (pread_all(fd, buffer_reserve(&file->body, header.body_len), header.body_len,
		      sizeof(header)) < 0)
		return fail_errno(e, "read");
	file->body.len = header.body_len;
	file->version = header.version;
	file->machine = header.machine;

	if (checksum(&header, &file->body) != header.checksum)
		return fail_as(e, ERR_CORRUPT,
			       "its checksum does not match, so it was altered; "
			       "copy it again or take a new snapshot");
	if (header.version == 0 || header.version > STATE_VERSION)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "it has format version %u, and this release reads up to %u; "
			       "upgrade Wick",
			       header.version, STATE_VERSION);
	if (header.machine != machine)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "it was taken on %s, and this host is %s; take a new snapshot here",
			       machine_name(header.machine), machine_name(machine));
	return 0;
}

int state_file_open(struct state_file *file, const char *ref, const struct passed_fds *passed,
		    uint32_t machine, struct err *e)
{
	uint64_t size;
	scoped_fd fd = file_ref_open(ref, passed, O_RDONLY, &size, e);

	if (fd < 0)
		return wrap(e, "state file");
	return state_file_read(file, fd, size, machine, e) < 0 ? wrap(e, "state file %s", ref) : 0;
}

int state_file_write(const struct state_file *file, int fd, struct err *e)
{
	struct header header = {
		.magic = MAGIC,
		.version = file->version,
		.machine = file->machine,
		.body_len = file->body.len,
	};

	header.checksum = checksum(&header, &file->body);
	if (pwrite_all(fd, &header, sizeof(header), 0) < 0 ||
	    pwrite_all(fd, file->body.bytes, file->body.len, sizeof(header)) < 0)
		return fail_errno(e, "write");
	return 0;
}
