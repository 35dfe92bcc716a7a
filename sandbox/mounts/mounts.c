#include "sandbox/mounts/mounts.h"

#include "base/json.h"

static json_t *mounts_of(const struct record *record)
{
	return json_object_get(record->json, "mounts");
}

size_t mounts_count(const struct record *record)
{
	return json_array_size(json_object_get(mounts_of(record), "list"));
}

struct mount mounts_at(const struct record *record, size_t index)
{
	json_t *mount = json_array_get(json_object_get(mounts_of(record), "list"), index);

	return (struct mount){
		.source = text_or_null_at(mount, "source"),
		.volume = text_or_null_at(mount, "volume"),
		.path = text_at(mount, "path"),
		.is_read_only = flag_at(mount, "read_only", false),
		.is_file = flag_at(mount, "is_file", false),
	};
}

const char *mounts_user(const struct record *record)
{
	return text_at(mounts_of(record), "user");
}

const char *mounts_excludes(const struct record *record)
{
	return text_at(mounts_of(record), "exclude");
}

const char *mounts_includes(const struct record *record)
{
	return text_at(mounts_of(record), "include");
}

json_t *mounts_git_variables(const struct record *record)
{
	return json_object_get(mounts_of(record), "git_env");
}

void mounts_describe(const struct record *record, json_t *description)
{
	if (mounts_count(record))
		json_object_set(description, "mounts", json_object_get(mounts_of(record), "list"));
}
