#include "sandbox/workspace/git/refs.h"

#include <unistd.h>

#define EMPTY_TREE_SHA1 "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
#define EMPTY_TREE_SHA256 "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"
#define LOCK_TIMEOUT_NS (10 * NS_PER_S)
#define LOCK_POLL_US 20000
#define INDEX_TRIES 50

void refs_free(struct refs *refs)
{
	index_free(&refs->all);
	free(refs->current);
	index_free(&refs->symbolic);
	*refs = (struct refs){ 0 };
}

/* Git checks the rest of a name. These characters would let it pass for several arguments. */
static bool is_one_word(const char *name)
{
	for (const char *at = name; *at; at++) {
		if ((unsigned char)*at <= ' ' || *at == '"')
			return false;
	}
	return strlen(name) < PATH_MAX / 2;
}

struct item *refs_add(struct refs *refs, const char *name, const char *text)
{
	const int len = (int)strspn(text, "0123456789abcdef");
	scoped_heap char *object = xasprintf("%.*s", len, text);

	if ((len != SHA1_DIGITS && len != SHA256_DIGITS) || !is_one_word(name))
		return NULL;
	return index_add_pair(&refs->all, name, object);
}

void refs_parse(struct refs *refs, char *packed)
{
	for (char *line; (line = strsep(&packed, "\n"));) {
		const char *space = strchr(line, ' ');

		if (space)
			refs_add(refs, space + 1, line);
	}
	index_sort(&refs->all);
}

void refs_print_packed(const struct refs *refs, bool has_head, struct buffer *to)
{
	for_each_item(ref, &refs->all) {
		if (has_head || strcmp(ref->entry.path, GIT_HEAD) != 0)
			buffer_printf(to, "%s %s\n", ref->entry.target, ref->entry.path);
	}
}

const char *refs_get(const struct refs *refs, const char *name)
{
	const struct item *item = name ? index_find(&refs->all, name) : NULL;

	return item ? item->entry.target : NULL;
}

const char *refs_head(const struct refs *refs)
{
	return refs_get(refs, refs->current);
}

bool refs_is_current(const struct refs *refs, const char *name)
{
	return refs->current && name && strcmp(refs->current, name) == 0;
}

/* A line has two flags, the object, the name, and the target of a symbolic reference. */
static void parse_line(struct refs *refs, char *line)
{
	char *rest = line + 2;
	const char *object = strsep(&rest, " "), *name = strsep(&rest, " ");

	if (!rest)
		return;
	if (*rest) {
		index_add_pair(&refs->symbolic, name, rest);
		return;
	}

	struct item *item = refs_add(refs, name, object);
	if (item && line[1] == '+')
		item->flags = REF_IS_CHECKED_OUT;
	if (line[0] == '*' && !refs->current)
		refs->current = xstrdup(name);
}

int refs_read_host(struct refs *refs, const struct repository *repository, struct err *e)
{
	static const char format[] = "--format=%(HEAD)%(if)%(worktreepath)%(then)+%(else)-%(end)"
				     "%(objectname) %(refname) %(symref)";
	scoped_buffer lines = { 0 };

	refs_free(refs);
	if (git_read(repository, GIT("for-each-ref", format), &lines, e) < 0)
		return -1;
	for (char *rest = (char *)lines.bytes, *line; (line = strsep(&rest, "\n"));) {
		if (strlen(line) > 2)
			parse_line(refs, line);
	}
	if (!refs->current)
		refs->current = git_read_line(repository, GIT("symbolic-ref", GIT_HEAD));
	if (!refs->current) {
		scoped_heap char *commit = git_read_line(repository, GIT("rev-parse", GIT_HEAD));

		if (!commit || !refs_add(refs, GIT_HEAD, commit))
			return fail(e, "read the HEAD of %s: it names no commit",
				    repository->work_tree);
		refs->current = xstrdup(GIT_HEAD);
	}
	index_sort(&refs->all);
	return 0;
}

const char *ref_short_name(const char *name)
{
	const char *slash = path_is_beneath(name, "refs") ? strchr(name + strlen("refs/"), '/') :
							    NULL;

	return slash ? slash + 1 : name;
}

bool objects_match(const char *a, const char *b)
{
	return strcmp(a ?: "", b ?: "") == 0;
}

bool git_is_ancestor(const struct repository *repository, const char *old, const char *new)
{
	struct err ignored;

	return git_do(repository, GIT("merge-base", "--is-ancestor", old, new), &ignored) == 0;
}

const char *git_tree_or_empty(const char *commit, const char *other)
{
	if (commit && *commit)
		return commit;
	return other && strlen(other) == SHA256_DIGITS ? EMPTY_TREE_SHA256 : EMPTY_TREE_SHA1;
}

int refs_update(const struct repository *repository, const char *name, const char *old,
		const char *new, struct err *e)
{
	if (!*new)
		return git_do(repository, GIT("update-ref", "--no-deref", "-d", name, old), e);
	return git_do(repository, GIT("update-ref", "--no-deref", "-m", "wick", name, new, old), e);
}

static bool await_index(const struct repository *repository)
{
	const uint64_t deadline = monotonic_ns() + LOCK_TIMEOUT_NS;

	while (repository_has(repository, "index.lock")) {
		if (monotonic_ns() > deadline)
			return false;
		usleep(LOCK_POLL_US);
	}
	return true;
}

/* With -i, Git does not look at the files, so the index need not be fresh. */
static int move_index(const struct repository *repository, const char *old, const char *new,
		      bool is_dry_run, struct err *e)
{
	const struct git_call call = GIT("read-tree", "-m", "-i",
					 is_dry_run ? "-n" : "--no-dry-run",
					 git_tree_or_empty(old, new), git_tree_or_empty(new, old));

	for (int tries = 1; git_do(repository, call, e) < 0; tries++) {
		if (tries == INDEX_TRIES || !strstr(e->text, "index.lock") ||
		    !await_index(repository))
			return -1;
	}
	return 0;
}

bool refs_can_move_index(const struct repository *repository, const char *old, const char *new)
{
	return move_index(repository, old, new, true, &(struct err){ 0 }) == 0;
}

int refs_move_checkout(const struct repository *repository, const char *name, const char *old,
		       const char *new, struct err *e)
{
	if (move_index(repository, old, new, false, e) < 0)
		return -1;
	if (refs_update(repository, name, old, new, e) == 0)
		return 0;
	move_index(repository, new, old, false, &(struct err){ 0 });
	return -1;
}
