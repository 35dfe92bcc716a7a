#include "sandbox/workspace/change_list.h"

#include "base/json.h"
#include "base/text.h"

#define REPORTED_MAX 100000
#define SENT_SHOWN_MAX 10

size_t changes_count(const struct changes *changes)
{
	return changes->all.len / sizeof(struct change);
}

void changes_move(struct changes *to, struct changes *from)
{
	buffer_append(&to->all, from->all.bytes, from->all.len);
	from->all.len = 0;
}

void changes_remove(struct changes *changes, size_t at)
{
	struct change *change = changes_at(changes, at);

	free(change->path);
	free(change->saved_as);
	free(change->repository);
	*change = *changes_at(changes, changes_count(changes) - 1);
	changes->all.len -= sizeof(*change);
}

void changes_free(struct changes *changes)
{
	while (changes_count(changes))
		changes_remove(changes, 0);
	buffer_free(&changes->all);
}

const char *change_name(enum change_kind kind)
{
	static const char *const names[CHANGE_KINDS] = {
		"added",    "modified", "deleted",  "branch",  "tag",  "stash",
		"conflict", "withheld", "withheld", "waiting", "sent",
	};

	return names[kind];
}

enum change_kind change_between(struct version old, struct version new)
{
	if (new.type == ABSENT)
		return CHANGE_DELETED;
	return old.type == ABSENT ? CHANGE_ADDED : CHANGE_MODIFIED;
}

struct change *changes_add(struct changes *changes, enum change_kind kind, const char *path,
			   bool is_dir, const char *note)
{
	const struct change change = { .kind = kind,
				       .path = xasprintf("%s%s", path, is_dir ? "/" : ""),
				       .note = note };

	buffer_append(&changes->all, &change, sizeof(change));
	return changes_at(changes, changes_count(changes) - 1);
}

bool changes_end_with_dir_of(const struct changes *changes, enum change_kind kind, const char *path)
{
	const size_t count = changes_count(changes);
	const struct change *last = count ? changes_at(changes, count - 1) : NULL;
	const size_t len = last ? strlen(last->path) : 0;

	return last && last->kind == kind && last->path[len - 1] == '/' &&
	       strncmp(path, last->path, len) == 0;
}

bool changes_include_withheld(const struct changes *changes)
{
	for_each_change(change, changes) {
		if (change->kind == CHANGE_WITHHELD)
			return true;
	}
	return false;
}

void changes_collect_sent(const struct changes *changes, json_t *paths)
{
	for_each_change(change, changes) {
		const size_t len = strlen(change->path);

		if (change->kind == CHANGE_SENT)
			json_object_setn_nocheck(paths, change->path,
						 len - (change->path[len - 1] == '/'), json_true());
	}
}

/* The sections of the list, in their order. The others follow, one for each kind. */
enum { SECTION_SOURCE, SECTION_IGNORED };

static int section_of(const struct change *change)
{
	if (change->kind > CHANGE_DELETED)
		return change->kind;
	return change->ignored_len ? SECTION_IGNORED : SECTION_SOURCE;
}

static int compare(const void *first, const void *second)
{
	const struct change *a = *(struct change *const *)first,
			    *b = *(struct change *const *)second;
	const size_t common = min_u64(a->ignored_len, b->ignored_len);

	if (section_of(a) != section_of(b))
		return section_of(a) - section_of(b);
	if (a->ignored_len != b->ignored_len && strncmp(a->path, b->path, common) == 0)
		return a->ignored_len < b->ignored_len ? -1 : 1;
	return strcmp(a->path, b->path) ?: (a > b) - (a < b);
}

/* The list ends with NULL. */
static const struct change **in_order(const struct changes *changes)
{
	const size_t count = changes_count(changes);
	const struct change **list = xzalloc((count + 1) * sizeof(struct change *));

	for (size_t i = 0; i < count; i++)
		list[i] = changes_at(changes, i);
	qsort(list, count, sizeof(struct change *), compare);
	return list;
}

struct printer {
	const struct changes *changes;
	const char *prefix;
	struct buffer *lines;
};

static void print(const struct printer *printer, const char *word, const char *text)
{
	buffer_printf(printer->lines, "%s%-8s ", printer->prefix, word);
	text_escape(printer->lines, text, strlen(text), "");
	buffer_append_u8(printer->lines, '\n');
}

static void print_change(const struct printer *printer, const struct change *change)
{
	scoped_buffer text = { 0 };

	buffer_printf(&text, "%s", change->path);
	if (change->repository)
		buffer_printf(&text, " in %s", change->repository);
	if (change->saved_as)
		buffer_printf(&text, ": %s version is %s",
			      printer->changes->other_version ?: "the sandbox's", change->saved_as);
	if (change->note)
		buffer_printf(&text, "%s %s", change->saved_as ? ";" : ":", change->note);
	buffer_append_u8(&text, '\0');
	print(printer, change_name(change->kind), (char *)text.bytes);
}

/* Returns how many changes, from the first on, one line summarizes. */
static size_t count_alike(const struct change *const *list)
{
	const size_t len = list[0]->ignored_len;
	size_t count = 1;

	while (len && list[count] && list[count]->ignored_len == len &&
	       strncmp(list[count]->path, list[0]->path, len) == 0)
		count++;
	return count;
}

static void print_summary(const struct printer *printer, const struct change *const *list,
			  size_t count)
{
	size_t counts[CHANGE_DELETED + 1] = { 0 };
	scoped_buffer text = { 0 };
	const char *separator = ":";

	for (size_t i = 0; i < count; i++)
		counts[list[i]->kind]++;
	buffer_append(&text, list[0]->path, list[0]->ignored_len);
	for (enum change_kind kind = 0; kind < ARRAY_SIZE(counts); kind++) {
		if (!counts[kind])
			continue;
		buffer_printf(&text, "%s %zu %s", separator, counts[kind], change_name(kind));
		separator = ",";
	}
	strings_printf(&text, ", which Git ignores");
	print(printer, "changed", (char *)text.bytes);
}

void changes_describe(const struct changes *changes, const char *prefix, size_t max_per_kind,
		      struct buffer *lines)
{
	const struct printer printer = { .changes = changes, .prefix = prefix, .lines = lines };
	scoped_heap const struct change **list = in_order(changes);
	size_t shown[CHANGE_KINDS + 1] = { 0 }, left_out[CHANGE_KINDS + 1] = { 0 };

	for (size_t i = 0, count; list[i]; i += count) {
		const bool is_ignored = section_of(list[i]) == SECTION_IGNORED;
		const size_t kind = is_ignored ? CHANGE_KINDS : list[i]->kind;
		size_t limit = kind >= CHANGE_DEFERRED ? SENT_SHOWN_MAX : max_per_kind;

		/* A flood of withheld files must not hide the one that matters. */
		if (kind == CHANGE_WITHHELD || kind == CHANGE_SECRET)
			limit = REPORTED_MAX;
		count = is_ignored ? count_alike(list + i) : 1;
		if (shown[kind]++ >= limit)
			left_out[kind] += count;
		else if (count > 1)
			print_summary(&printer, list + i, count);
		else
			print_change(&printer, list[i]);
	}
	for (size_t kind = 0; kind < ARRAY_SIZE(left_out); kind++) {
		if (left_out[kind])
			buffer_printf(lines, "%s%-8s %zu more\n", prefix,
				      kind == CHANGE_KINDS ? "changed" : change_name(kind),
				      left_out[kind]);
	}
	if (changes->notice)
		buffer_printf(lines, "%s%s\n", prefix, changes->notice);
}

static json_t *printable_or_null(const char *text)
{
	return text ? json_printable(text) : NULL;
}

static void append(json_t *report, const char *key, json_t *value)
{
	if (!json_object_get(report, key))
		json_object_set_new(report, key, json_array());
	if (json_array_size(json_object_get(report, key)) < REPORTED_MAX)
		json_array_append(json_object_get(report, key), value);
	json_decref(value);
}

void changes_report(const struct changes *changes, json_t *report)
{
	scoped_heap const struct change **list = in_order(changes);
	json_int_t count = 0;

	json_object_set_new(report, "changes", json_array());
	for (size_t i = 0; list[i]; i++) {
		const struct change *change = list[i];

		if (change->kind >= CHANGE_SECRET) {
			append(report, change->kind == CHANGE_SENT ? "sent" : "not_sent",
			       json_printable(change->path));
			continue;
		}
		count++;
		append(report, "changes",
		       json_pack("{ss so so* so* so*}", "change", change_name(change->kind), "path",
				 json_printable(change->path), "saved_as",
				 printable_or_null(change->saved_as), "repository",
				 printable_or_null(change->repository), "ignored",
				 change->ignored_len ? json_true() : NULL));
	}
	json_object_set_new(report, "change_count", json_integer(count));
}
