#include "sandbox/audit/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sodium/utils.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/base64.h"
#include "base/fd.h"
#include "sandbox/audit/limit.h"
#include "sandbox/store.h"
#include "sandbox/store/disk_reserve.h"

#define AUDIT_VERSION 1
#define DIGEST_SIZE 32
/* The trail's size is checked whenever a file grows past a multiple of this. */
#define CHECK_STEP (64 * KiB)

void audit_format_time(char text[AUDIT_TIME_SIZE], uint64_t unix_ns)
{
	const struct timespec time = to_timespec(unix_ns);
	struct tm utc;
	const size_t len = strftime(text, AUDIT_TIME_SIZE, "%FT%T", gmtime_r(&time.tv_sec, &utc));

	(void)snprintf(text + len, AUDIT_TIME_SIZE - len, ".%06ldZ", time.tv_nsec / 1000);
}

/* A full disk leaves no half line, and the half line of a killed writer spoils no other. */
static int append_line(int fd, const char *line, bool *needs_trim)
{
	char last = '\n';

	if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
		return -1;

	const off_t end = lseek(fd, 0, SEEK_END);
	if (end < 0 || (end && pread_all(fd, &last, 1, end - 1) < 0))
		return -1;

	scoped_heap char *text = xasprintf("%s%s\n", last == '\n' ? "" : "\n", line);
	const size_t len = strlen(text);
	if (!end || end % CHECK_STEP + len >= CHECK_STEP)
		*needs_trim = audit_needs_trim(len);
	if (write_all(fd, text, len) == 0)
		return 0;

	const int cause = errno;
	(void)!ftruncate(fd, end);
	errno = cause;
	return -1;
}

static int append_to_file(const char *name, const char *line, struct err *e)
{
	scoped_fd dir = store_open(STORE_AUDIT, e);

	if (dir < 0)
		return -1;

	scoped_fd fd = openat(dir, name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	bool needs_trim = false;
	int result = 0;

	if (fd < 0 || append_line(fd, line, &needs_trim) < 0)
		result = fail_errno(e, "write the audit trail");
	fd_drop(&fd);
	if (needs_trim)
		audit_trim_spawn();
	return result;
}

int audit_write(const struct record *record, const char *event, json_t *details, struct err *e)
{
	char time[AUDIT_TIME_SIZE];

	/* Of a template's build, the trail has only the network's lines, and any loss of those. */
	if (strcmp(record->id, AUDIT_BUILD_ID) == 0 && strcmp(event, "network") != 0 &&
	    strcmp(event, "drop") != 0) {
		json_decref(details);
		return 0;
	}
	audit_format_time(time, realtime_ns());

	json_auto_t *json = json_pack("{si ss ss ss sO*}", "version", AUDIT_VERSION, "time", time,
				      "sandbox", record->id, "event", event, "labels",
				      json_object_get(record->json, "labels"));
	json_object_update_new(json, details);

	scoped_heap char *line = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
	scoped_heap char *name = xasprintf("%.*s" AUDIT_SUFFIX, (int)AUDIT_DATE_LEN, time);

	if (append_to_file(name, line, e) == 0)
		return 0;
	if (e->errnum != ENOSPC)
		return -1;
	reserve_release_spare(RESERVE_SMALL_NEED + strlen(line));
	return append_to_file(name, line, e);
}

void audit_try_write(const struct record *record, const char *event, json_t *details)
{
	struct err ignored;

	(void)!audit_write(record, event, details, &ignored);
}

json_t *audit_command_details(uint64_t id, json_t *labels, json_t *more)
{
	json_t *details = json_pack("{so sO*}", "command", json_sprintf("%016" PRIx64, id),
				    "labels", labels);

	json_object_update_new(details, more);
	return details;
}

void stream_digest_begin(struct stream_digest *digest, size_t keep_max)
{
	*digest = (struct stream_digest){ .keep_max = keep_max };
	crypto_generichash_init(&digest->state, NULL, 0, DIGEST_SIZE);
}

void stream_digest_add(struct stream_digest *digest, const void *bytes, size_t len)
{
	crypto_generichash_update(&digest->state, bytes, len);
	digest->len += len;
	if (digest->kept.len < digest->keep_max)
		buffer_append(&digest->kept, bytes,
			      min_u64(len, digest->keep_max - digest->kept.len));
}

static void add_content(json_t *json, const struct buffer *kept)
{
	if (json_object_set_new(json, "text", json_stringn((char *)kept->bytes, kept->len)) == 0)
		return;

	scoped_heap char *encoded = base64_encode(kept->bytes, kept->len);
	json_object_set_new(json, "base64", json_string(encoded));
}

json_t *stream_digest_end(struct stream_digest *digest)
{
	uint8_t hash[DIGEST_SIZE];
	char hex[2 * DIGEST_SIZE + 1];

	crypto_generichash_final(&digest->state, hash, sizeof(hash));

	json_t *json = json_pack("{sI ss}", "bytes", (json_int_t)digest->len, "blake2b_256",
				 sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hash)));
	if (digest->kept.len)
		add_content(json, &digest->kept);
	buffer_free(&digest->kept);
	return json;
}
