#include "devices/net/mmds.h"

#include <inttypes.h>
#include <string.h>

/* Everything that walks the data recurses, and on a thread's small stack. */
static bool is_deeper_than(json_t *json, unsigned levels)
{
	const char *name;
	json_t *child;
	size_t index;

	if (levels == 0)
		return json_is_object(json) || json_is_array(json);
	json_object_foreach(json, name, child) {
		if (is_deeper_than(child, levels - 1))
			return true;
	}
	json_array_foreach(json, index, child) {
		if (is_deeper_than(child, levels - 1))
			return true;
	}
	return false;
}

static int check_depth(json_t *json, struct err *e)
{
	if (is_deeper_than(json, MMDS_DEPTH_MAX))
		return fail(e, "it nests more than %d deep; flatten it", MMDS_DEPTH_MAX);
	return 0;
}

static int replace(struct mmds *mmds, json_t *data, struct err *e)
{
	const size_t size = json_dumpb(data, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);

	if (size > mmds->size_max)
		return fail_as(e, ERR_TOO_LARGE,
			       "it would have %zu bytes, and the limit is %" PRIu64
			       "; store less, or raise --mmds-size-limit",
			       size, mmds->size_max);
	json_decref(mmds->data);
	mmds->data = json_incref(data);
	return 0;
}

int mmds_put(struct mmds *mmds, json_t *data, struct err *e)
{
	if (check_depth(data, e) < 0)
		return -1;
	return replace(mmds, data, e);
}

/* Returns a new value, which shares with @target and @patch what it does not change. */
static json_t *merge(json_t *target, json_t *patch)
{
	const char *name;
	json_t *value;

	if (!json_is_object(patch))
		return json_incref(patch);

	json_t *merged = json_is_object(target) ? json_copy(target) : json_object();
	json_object_foreach(patch, name, value) {
		if (json_is_null(value))
			json_object_del(merged, name);
		else
			json_object_set_new(merged, name,
					    merge(json_object_get(merged, name), value));
	}
	return merged;
}

int mmds_patch(struct mmds *mmds, json_t *patch, struct err *e)
{
	if (!mmds->data)
		return fail(e, "there is none yet; call PUT /mmds first");
	if (check_depth(patch, e) < 0)
		return -1;

	json_auto_t *merged = merge(mmds->data, patch);
	return replace(mmds, merged, e);
}

static json_t *find_child(json_t *parent, const char *segment, size_t len)
{
	scoped_heap char *name = xzalloc(len + 1);
	uint64_t index;

	if (json_is_array(parent)) {
		if (!parse_u64(segment, len, SIZE_MAX, &index) || (len > 1 && *segment == '0'))
			return NULL;
		return json_array_get(parent, index);
	}
	for (size_t from = 0, to = 0; from < len; from++, to++) {
		name[to] = segment[from];
		if (segment[from] == '~' && (segment[from + 1] == '0' || segment[from + 1] == '1'))
			name[to] = segment[++from] == '0' ? '~' : '/';
	}
	return json_object_get(parent, name);
}

json_t *mmds_find(const struct mmds *mmds, const char *path)
{
	json_t *json = mmds->data ?: json_null();

	while (json && *(path += strspn(path, "/"))) {
		const size_t len = strcspn(path, "/");

		json = find_child(json, path, len);
		path += len;
	}
	return json;
}
