/* Labels are the KEY=VALUE pairs that a caller attaches to a sandbox or a command. */
#include "sandbox/store/record.h"

#define LABELS_MAX 64
#define LABEL_SIZE_MAX 1024

json_t *labels_make(json_t *inherited, char *const *pairs, struct err *e)
{
	json_auto_t *labels = json_copy(inherited) ?: json_object();

	for (; pairs && *pairs; pairs++) {
		const size_t key_len = strcspn(*pairs, "=");
		const char *value = *pairs + key_len;

		if (!key_len || !*value || strlen(*pairs) > LABEL_SIZE_MAX ||
		    json_object_setn_new(labels, *pairs, key_len, json_string(value + 1)) < 0)
			return fail_null(e, ERR_INVALID,
					 "--label '%.200s' is invalid; give KEY=VALUE, in up to %d "
					 "bytes of UTF-8",
					 *pairs, LABEL_SIZE_MAX);
		if (json_object_size(labels) > LABELS_MAX)
			return fail_null(e, ERR_INVALID, "there are over %d labels; give fewer",
					 LABELS_MAX);
	}
	return json_incref(labels);
}

bool labels_include(json_t *labels, json_t *wanted)
{
	const char *key;
	json_t *value;

	json_object_foreach(wanted, key, value) {
		if (!json_equal(json_object_get(labels, key), value))
			return false;
	}
	return true;
}
