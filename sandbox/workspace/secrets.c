#include "sandbox/workspace/secrets.h"

#include "base/fd.h"
#include "proto/channel.h"
#include "proto/guard_rules.h"
#include "proto/network_rule.h"
#include "sandbox/keeper/client.h"
#include "sandbox/workspace/merge.h"

#define CHUNK_SIZE (256 * KiB)

static void add_value(struct secrets *secrets, const char *value)
{
	if (value && strlen(value) >= SECRET_VALUE_MIN && strlen(value) <= SECRET_VALUE_MAX)
		buffer_append(&secrets->values, value, strlen(value) + 1);
}

void secrets_from_rules(struct secrets *secrets, char *const *rules)
{
	for (; rules && *rules; rules++) {
		scoped_heap char *name = xasprintf("%.*s", (int)strcspn(*rules, "@"), *rules);

		add_value(secrets, getenv(name));
	}
}

/* The secrets are the first variables in the file. */
int secrets_from_env(struct secrets *secrets, json_t *network, struct err *e)
{
	const size_t count = json_array_size(json_object_get(network, "secrets"));
	const off_t size = count ? lseek(KEEPER_ENV_FD, 0, SEEK_END) : 0;
	scoped_heap uint8_t *bytes = xzalloc(size < 0 ? 1 : size + 1);
	struct message rest = { .bytes = bytes, .len = size };

	if (size < 0 || pread_all(KEEPER_ENV_FD, bytes, size, 0) < 0)
		return fail_errno(e, "read the secrets");
	for (size_t i = 0; i < count; i++) {
		const char *equals = strchr(message_take_text(&rest) ?: "", '=');

		add_value(secrets, equals ? equals + 1 : NULL);
	}
	return 0;
}

void secrets_of_sandbox(struct secrets *secrets, const struct record *record)
{
	if (json_array_size(json_object_get(json_object_get(record->json, "network"), "secrets")))
		secrets->record = record;
}

void secrets_free(struct secrets *secrets)
{
	buffer_free(&secrets->values);
}

bool secrets_exist(const struct secrets *secrets)
{
	return secrets->values.len || secrets->record;
}

/* No value has a NUL, and a guest can make a hole of any size. Returns -1 if only a hole is left.
 */
static off_t skip_hole(int fd, off_t at)
{
	const off_t offset = lseek(fd, 0, SEEK_CUR), data = lseek(fd, at, SEEK_DATA);
	const bool is_at_end = data < 0 && errno == ENXIO;

	lseek(fd, offset, SEEK_SET);
	if (is_at_end)
		return -1;
	return data < 0 ? at : data;
}

/* The chunks overlap by the length of the longest value. */
static bool has_any(const struct buffer *values, int fd)
{
	scoped_heap char *chunk = xrealloc(NULL, CHUNK_SIZE + SECRET_VALUE_MAX);

	for (off_t at = 0; at >= 0;) {
		const ssize_t len =
			TEMP_FAILURE_RETRY(pread(fd, chunk, CHUNK_SIZE + SECRET_VALUE_MAX, at));

		if (len <= 0)
			return len < 0;
		for_each_string(value, values) {
			if (memmem(chunk, len, value, strlen(value)))
				return true;
		}
		at += CHUNK_SIZE;
		if (is_zero((uint8_t *)chunk, len))
			at = skip_hole(fd, at);
	}
	return false;
}

bool secrets_are_in_file(const struct secrets *secrets, int fd)
{
	if (secrets->record)
		return fd < 0 ||
		       keeper_ask(secrets->record, KEEPER_CHECK_FILE, fd, &(struct err){ 0 }) <= 0;
	return secrets->values.len && has_any(&secrets->values, fd);
}

static bool holds_key(struct tree *host, const char *path)
{
	const struct buffer marker = { .bytes = (uint8_t *)GUARD_KEY_MARKER,
				       .len = sizeof(GUARD_KEY_MARKER) };
	scoped_fd fd = tree_open(host, path);

	return has_any(&marker, fd);
}

bool usually_holds_credentials(struct tree *host, const char *path)
{
	scoped_heap char *original = xstrdup(path);

	if (is_conflict_copy_name(path_last_name(path)))
		*strrchr(original, '.') = '\0';
	return guard_names_credentials(original) ||
	       (guard_may_name_key(original) && holds_key(host, path));
}
