#include "tests/fuzz/rig/mutator.h"

#include <jansson.h>

#include "tests/fuzz/rig/fuzz.h"

#define STRING_MAX 300
#define GROWTH_MAX 256

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t len, size_t len_max);

static size_t random_below(unsigned *seed, size_t limit)
{
	return rand_r(seed) % limit;
}

static json_t *edit_string(json_t *old)
{
	char text[STRING_MAX];
	const size_t len = min_u64(json_string_length(old), sizeof(text));

	memcpy(text, json_string_value(old), len);
	return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, len, sizeof(text))) ?:
		       json_string("fd:0");
}

static json_t *nest(json_t *json, size_t depth)
{
	for (json = json_incref(json); depth; depth--)
		json = depth % 2 ? json_pack("[o]", json) : json_pack("{so}", "a", json);
	return json;
}

static json_t *another_value(json_t *old, unsigned *seed)
{
	static const char *const values[] = {
		"null", "true", "0", "-1", "0.5", "\"\"", "[]", "{}"
	};
	const uint64_t edge = BIT(random_below(seed, 64)) + random_below(seed, 3) - 1;

	if (random_below(seed, 32) == 0)
		return nest(old, random_below(seed, 200));
	if (random_below(seed, 4) == 0)
		return json_loads(values[random_below(seed, ARRAY_SIZE(values))], JSON_DECODE_ANY,
				  NULL);
	if (json_is_string(old))
		return edit_string(old);
	if (json_is_integer(old))
		return json_integer(
			(json_int_t)(random_below(seed, 2) ? edge : random_below(seed, 8)));
	return json_is_boolean(old) ? json_boolean(json_is_false(old)) : json_null();
}

static json_t *mutate(json_t *json, unsigned *seed);

static void mutate_object(json_t *object, unsigned *seed)
{
	void *member = json_object_iter(object);

	for (size_t skipped = random_below(seed, json_object_size(object)); skipped; skipped--)
		member = json_object_iter_next(object, member);
	if (random_below(seed, 8) == 0)
		json_object_del(object, json_object_iter_key(member));
	else
		json_object_iter_set_new(object, member,
					 mutate(json_object_iter_value(member), seed));
}

static void mutate_array(json_t *array, unsigned *seed)
{
	const size_t index = random_below(seed, json_array_size(array));
	json_t *item = json_array_get(array, index);

	if (random_below(seed, 8) == 0)
		json_array_remove(array, index);
	else if (random_below(seed, 4) != 0)
		json_array_set_new(array, index, mutate(item, seed));
	else
		for (size_t copies = random_below(seed, 4) ? 1 : random_below(seed, 20); copies;
		     copies--)
			json_array_append_new(array, json_deep_copy(item));
}

/* Returns a new reference. */
static json_t *mutate(json_t *json, unsigned *seed)
{
	if (json_object_size(json) + json_array_size(json) == 0 || random_below(seed, 16) == 0)
		return another_value(json, seed);
	(json_is_object(json) ? mutate_object : mutate_array)(json, seed);
	return json_incref(json);
}

/* The JSON is what follows the first brace. Returns false if there is none. */
static bool edit_json(struct input part, struct buffer *out, unsigned *seed)
{
	const uint8_t *brace = memchr(part.at, '{', part.len) ?: part.at;
	const struct input before = take_bytes(&part, brace - part.at);
	json_auto_t *json = json_loadb((const char *)part.at, part.len, 0, NULL);

	if (!json)
		return false;

	json_auto_t *mutated = mutate(json, seed);
	scoped_heap char *text = json_dumps(mutated, JSON_COMPACT | JSON_ENCODE_ANY);

	buffer_append(out, before.at, before.len);
	buffer_append(out, text, strlen(text));
	return true;
}

/* A section of a state file is refused unless it keeps its length. */
static void edit_bytes(struct input part, struct buffer *out, unsigned *seed)
{
	const size_t len_max = part.len + (part.len && random_below(seed, 2) ? 0 : GROWTH_MAX);
	uint8_t *bytes = memcpy(buffer_reserve(out, len_max), part.at, part.len);
	const size_t len = LLVMFuzzerMutate(bytes, part.len, len_max);

	out->len += len_max == part.len ? part.len : len;
}

/* Checks go wrong next to a power of two, and next to its negative. */
static void plant_edge(struct input part, struct buffer *out, unsigned *seed)
{
	const size_t width = min_u64(BIT(random_below(seed, 4)), part.len);
	const uint64_t edge =
		width ? BIT(random_below(seed, 8 * width)) + random_below(seed, 3) - 1 : 0;
	const size_t at = out->len + random_below(seed, part.len - width + 1);

	buffer_append(out, part.at, part.len);
	if (width)
		memcpy(out->bytes + at, &(uint64_t){ random_below(seed, 4) ? edge : -edge }, width);
}

static struct input choose_part(struct input in, unsigned *seed)
{
	struct input chosen = in;

	for (size_t count = 1; in.len; count++) {
		const struct input part = take_part(&in);

		if (random_below(seed, count) == 0)
			chosen = part;
	}
	return chosen;
}

size_t mutate_part(uint8_t *bytes, size_t len, size_t len_max, unsigned seed)
{
	if (random_below(&seed, 4) == 0)
		return LLVMFuzzerMutate(bytes, len, len_max);

	const struct input part = choose_part((struct input){ .at = bytes, .len = len }, &seed);
	scoped_buffer out = { 0 };

	buffer_append(&out, bytes, part.at - bytes);
	if (random_below(&seed, 4) == 0 || !edit_json(part, &out, &seed))
		(random_below(&seed, 3) ? edit_bytes : plant_edge)(part, &out, &seed);
	buffer_append(&out, part.at + part.len, bytes + len - (part.at + part.len));
	if (out.len)
		memcpy(bytes, out.bytes, min_u64(out.len, len_max));
	return min_u64(out.len, len_max);
}
