#include "sandbox/git_branches.h"

#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "sandbox/git_guard.h"
#include "sandbox/version.h"

#define HEADS "refs/heads"
#define STASH "refs/stash"
#define TIPS_MAX 256
#define SERIES_MAX 10000
#define PACKED_MAX (256 * MiB)
#define LOOSE_MAX 256
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

static const struct item *find_file(const struct index *index, const char *name)
{
	scoped_heap char *path = xasprintf(GIT_FOLDER "/%s", name);

	return index_find(index, path);
}

/* Its content, if it is a file that has changed; or NULL. */
static char *read_changed(const struct merge_request *request, const struct item *item,
			  uint64_t size_max)
{
	if (version_of(item).type != PARCEL_FILE || item->entry.header.size > size_max ||
	    versions_match(version_of(item),
			   version_of(index_find(request->sent, item->entry.path))))
		return NULL;

	char *text = xzalloc(item->entry.header.size + 1);
	if (pread_all(request->parcel, text, item->entry.header.size, (off_t)item->offset) < 0)
		*text = '\0';
	return text;
}

static bool can_be_tip(const char *name)
{
	return path_is_beneath(name, HEADS) || strcmp(name, STASH) == 0 ||
	       strcmp(name, GIT_HEAD) == 0;
}

/* @text begins with the object's name, unless the reference is symbolic. */
static struct item *add_reference(struct index *set, const char *name, const char *text)
{
	const int len = (int)strspn(text, "0123456789abcdef");
	scoped_heap char *object = xasprintf("%.*s", len, text);

	if (len != SHA1_DIGITS && len != SHA256_DIGITS)
		return NULL;
	return index_add(set, &(struct parcel_entry){ .path = name, object });
}

/* Only the stash's log has them. Each line begins with the object before, and its own. */
static void add_older_stashes(const struct merge_request *request, const struct index *arrived,
			      struct index *tips)
{
	scoped_heap char *log = read_changed(request, find_file(arrived, "logs/" STASH), MiB);

	for (char *rest = log, *line; (line = strsep(&rest, "\n")) && rest && *rest;) {
		const char *object = strchrnul(line, ' ');
		scoped_heap char *name = xasprintf(HEADS "/stash-%.8s", object += !!*object);

		add_reference(tips, name, object);
	}
}

/* One that has surely moved, and was not just packed, is marked as guarded. */
int git_branches_find_tips(const struct merge_request *request, const struct index *arrived,
			   struct index *tips, struct err *e)
{
	scoped_heap char *packed = read_changed(request, find_file(arrived, "packed-refs"),
						PACKED_MAX);

	for (char *rest = packed, *line; (line = strsep(&rest, "\n"));) {
		const char *space = strchr(line, ' ');

		if (space && can_be_tip(space + 1) && !find_file(arrived, space + 1))
			add_reference(tips, space + 1, line);
		if (index_count(tips) > PARCEL_ENTRIES_MAX)
			return fail(e, "the sandbox has over %d branches", PARCEL_ENTRIES_MAX);
	}
	for (size_t i = 0; i < index_count(arrived); i++) {
		const struct item *item = index_at(arrived, i);

		if (!path_is_beneath(item->entry.path, GIT_FOLDER))
			continue;

		const char *name = item->entry.path + strlen(GIT_FOLDER "/");
		scoped_heap char *text = can_be_tip(name) ? read_changed(request, item, LOOSE_MAX) :
							    NULL;
		struct item *tip = text ? add_reference(tips, name, text) : NULL;

		if (tip)
			tip->is_guarded = true;
	}
	add_older_stashes(request, arrived, tips);
	index_sort(tips);
	return 0;
}

/* One that a work tree has checked out is marked as guarded. */
int git_branches_list(const struct repository *repository, struct index *known, struct err *e)
{
	static const char format[] =
		"--format=%(if)%(worktreepath)%(then)*%(else)-%(end)%(objectname) %(refname)";
	scoped_buffer lines = { 0 };

	if (repository_read(repository, GIT("for-each-ref", format, HEADS, STASH), &lines, e) < 0)
		return -1;
	for (char *rest = (char *)lines.bytes, *line; (line = strsep(&rest, "\n"));) {
		const char *space = strchr(line, ' ');
		struct item *item = space ? add_reference(known, space + 1, line + 1) : NULL;

		if (item)
			item->is_guarded = *line == '*';
	}
	index_sort(known);
	return 0;
}

static bool holds_line(const struct item *file, const char *prefix, const char *text)
{
	scoped_heap char *line = xasprintf("%s%s\n", prefix, text);

	return file && file->hash == parcel_hash(line);
}

const struct item *git_branches_current(const struct merge_request *request,
					const struct index *arrived, const struct index *tips)
{
	const struct item *head = find_file(arrived, GIT_HEAD);

	if (version_of(head).type == PARCEL_UNCHANGED)
		head = find_file(request->sent, GIT_HEAD);
	for (size_t i = 0; i < index_count(tips); i++) {
		if (holds_line(head, "ref: ", index_at(tips, i)->entry.path))
			return index_at(tips, i);
	}
	return index_find(tips, GIT_HEAD);
}

static bool is_ancestor(const struct repository *repository, const char *old, const char *new)
{
	return repository_try(repository, GIT("merge-base", "--is-ancestor", old, new),
			      &(struct err){ 0 });
}

static const char *short_name(const char *name)
{
	return path_is_beneath(name, HEADS) ? name + strlen(HEADS "/") :
	       strcmp(name, STASH) == 0	    ? "stash" :
					      "detached";
}

static void report(const struct merge_request *request, const char *name, const char *saved_as)
{
	request->listener.on_change(request->listener.context, CHANGE_BRANCH, short_name(name),
				    saved_as ? short_name(saved_as) : NULL);
}

/* Of a packed branch we know the old value only while the host has left both files alone. */
static bool is_as_sent(const struct repository *repository, const struct index *sent,
		       const struct item *hosts)
{
	const struct item *loose = find_file(sent, hosts->entry.path);
	scoped_fd folder = open(repository->common, O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree common = TREE_INIT(folder, -1, -1);

	if (loose)
		return holds_line(loose, "", hosts->entry.target);
	return !tree_has(&common, hosts->entry.path) &&
	       versions_match(version_on_host(&common, "packed-refs", NULL),
			      version_of(find_file(sent, "packed-refs")));
}

/* Only if both sides are on this branch, and the files of the last sync were of the host's commit.
 */
static bool fast_forward(const struct repository *repository, const struct merge_request *request,
			 const struct item *tip, const struct index *known)
{
	const char *name = tip->entry.path, *new = tip->entry.target;
	const struct item *hosts = index_find(known, name);
	const char *old = hosts ? hosts->entry.target : NULL;
	scoped_heap char *merging = xasprintf("%s/MERGE_HEAD", repository->own);
	scoped_heap char *line = xasprintf("%s\n", name);
	scoped_buffer head = { 0 };
	struct err ignored;

	if (!old || !holds_line(find_file(request->sent, GIT_HEAD), "ref: ", name) ||
	    !is_as_sent(repository, request->sent, hosts) || access(merging, F_OK) == 0 ||
	    repository_read(repository, GIT("symbolic-ref", GIT_HEAD), &head, &ignored) < 0 ||
	    strcmp((char *)head.bytes, line) != 0 || !is_ancestor(repository, old, new) ||
	    !repository_try(repository, GIT("read-tree", "-m", "-i", old, new), &ignored))
		return false;
	if (!repository_try(repository, GIT("update-ref", "-m", "wick", name, new, old),
			    &ignored)) {
		repository_try(repository, GIT("read-tree", "-m", "-i", new, old), &ignored);
		return false;
	}
	report(request, name, NULL);
	return true;
}

static bool clashes(const struct index *known, const char *name)
{
	for (size_t i = 0; i < index_count(known); i++) {
		const char *other = index_at(known, i)->entry.path;

		if (path_is_beneath(other, name) || path_is_beneath(name, other))
			return true;
	}
	return false;
}

static char *name_in_series(const char *sandbox_id, int series, const char *name)
{
	scoped_heap char *id = series == 1 ? xstrdup(sandbox_id) :
					     xasprintf("%s-%d", sandbox_id, series);

	for (char *dot; (dot = strchr(id, '.'));) /* which Git has rules for */
		*dot = '-';
	return xasprintf(HEADS "/wick-%s/%s", id, short_name(name));
}

const char *git_branches_switched_to(const struct merge_request *request,
				     const struct index *arrived, const struct index *known)
{
	static const char prefix[] = "ref: ";
	scoped_heap char *head = read_changed(request, find_file(arrived, GIT_HEAD), LOOSE_MAX);

	if (!head || strncmp(head, prefix, strlen(prefix)) != 0)
		return NULL;
	*strchrnul(head, '\n') = '\0';

	const char *branch = head + strlen(prefix);
	const struct item *latest = index_find(known, branch);

	for (int series = 1;; series++) {
		scoped_heap char *name = name_in_series(request->sandbox_id, series, branch);

		if (!index_find(known, name))
			return latest ? latest->entry.target : NULL;
		latest = index_find(known, name);
	}
}

/* After the guest has rewritten its history, the earlier branch stays, and a new series begins. */
static int set_aside(const struct repository *repository, const struct merge_request *request,
		     const struct item *tip, struct err *e)
{
	const char *new = tip->entry.target;
	scoped_index known = { 0 };

	if (git_branches_list(repository, &known, e) < 0)
		return -1;
	for (int series = 1; series <= SERIES_MAX; series++) {
		scoped_heap char *name = name_in_series(request->sandbox_id, series,
							tip->entry.path);
		const struct item *old = index_find(&known, name);

		if (old ? old->is_guarded || !is_ancestor(repository, old->entry.target, new) :
			  clashes(&known, name))
			continue;
		if (!repository_try(repository,
				    GIT("update-ref", "-m", "wick", name, new,
					old ? old->entry.target : ""),
				    e))
			return -1;
		report(request, tip->entry.path, name);
		return 0;
	}
	return fail(e, "the sandbox has %d series of branches; delete some", SERIES_MAX);
}

/* Returns whether the tip has commits that the host lacks, and fails if one is not whole. */
static int brings_commits(const struct repository *repository, const struct item *tip,
			  struct err *e)
{
	if (!repository_try(repository,
			    GIT("check-ref-format", "--allow-onelevel", tip->entry.path),
			    &(struct err){ 0 }))
		return false;

	scoped_fd list = repository_run(
		repository,
		GIT("rev-list", "--objects", tip->entry.target, "--not", "--all", "--reflog"), e);
	return list < 0 ? -1 : lseek(list, 0, SEEK_END) > 0;
}

int git_branches_update(const struct repository *repository, const struct merge_request *request,
			struct index *tips, const struct item *current, const struct index *known,
			struct err *e)
{
	size_t moved = 0;

	/* All are judged first, since a new branch makes its commits old. */
	for (size_t i = 0; i < index_count(tips); i++) {
		struct item *tip = index_at(tips, i);
		const struct item *hosts = index_find(known, tip->entry.path);

		tip->is_settled = hosts && strcmp(hosts->entry.target, tip->entry.target) == 0;
		if (!tip->is_settled && ++moved > TIPS_MAX)
			return fail(e, "over %d branches have moved; delete some", TIPS_MAX);

		const int is_new = tip->is_settled ? false : brings_commits(repository, tip, e);
		if (is_new < 0)
			return wrap(e, "check the branch %s", short_name(tip->entry.path));
		tip->is_passed_over = !is_new && !(tip == current && tip->is_guarded);
	}
	for (size_t i = 0; i < index_count(tips); i++) {
		const struct item *tip = index_at(tips, i);

		if (tip->is_settled ||
		    (tip == current && fast_forward(repository, request, tip, known)))
			continue;
		if (!tip->is_passed_over && set_aside(repository, request, tip, e) < 0)
			return -1;
	}
	return 0;
}
