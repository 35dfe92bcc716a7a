#include "sandbox/workspace/git/plan_commits.h"

#include <stdio.h>

#include "base/fd.h"
#include "sandbox/workspace/git/diverged.h"
#include "sandbox/workspace/git/quarantine.h"

#define TIPS_MAX 100000
#define NEW_MAX 1000	 /* branches and stashes, whose files are checked */
#define COMPARED_MAX 256 /* references that both sides have, since each takes calls of its own */

enum change_kind tip_kind(const char *name)
{
	if (path_is_beneath(name, GUESTS_STASHES))
		return CHANGE_STASH;
	return path_is_beneath(name, REFS_TAGS) ? CHANGE_TAG : CHANGE_BRANCH;
}

const char *tip_title(const char *name)
{
	if (strcmp(name, GIT_HEAD) == 0)
		return "detached";
	return path_is_beneath(name, GUESTS_STASHES) ? path_last_name(name) : ref_short_name(name);
}

static bool comes_back(const char *name)
{
	return !path_is_beneath(name, "refs") || path_is_beneath(name, REFS_HEADS) ||
	       path_is_beneath(name, REFS_TAGS) || path_is_beneath(name, REFS_NOTES);
}

static int find_tips(struct checkout *checkout, struct err *e)
{
	const struct index *all = &checkout->guest.all;
	size_t compared = 0;

	for (size_t i = 0; i < index_count(all); i++) {
		const struct archive_entry *ref = &index_at(all, i)->entry;
		const char *hosts = refs_get(&checkout->host, ref->path);

		if (!comes_back(ref->path) || objects_match(ref->target, hosts) ||
		    objects_match(ref->target, refs_get(&checkout->guest_before, ref->path)))
			continue;
		index_add(&checkout->tips, ref);
		compared += hosts || !path_is_beneath(ref->path, "refs");
	}
	if (index_count(&checkout->tips) > TIPS_MAX || compared > COMPARED_MAX)
		return fail(e, "over %d references are new, or over %d have moved; delete some",
			    TIPS_MAX, COMPARED_MAX);
	return 0;
}

static bool is_whole(const struct checkout *checkout, const struct buffer *objects, struct err *e)
{
	struct git_call walk = GIT("rev-list", "--objects", "--quiet", "--missing=allow-promisor",
				   "--stdin", "--not", "--all");

	walk.input = objects;
	return git_try(&checkout->repository, walk, e);
}

/* The host may have pruned objects that it once had, or the guest may be halfway through a commit.
 */
static int check_whole(const struct checkout *checkout, struct err *e)
{
	const char *name = GIT_HEAD;
	scoped_buffer objects = { 0 };

	checkout_list_wanted(checkout, &objects);
	if (!objects.len || is_whole(checkout, &objects, e))
		return 0;
	for (size_t i = 0; i < min_u64(index_count(&checkout->tips), COMPARED_MAX); i++) {
		const struct archive_entry *tip = &index_at(&checkout->tips, i)->entry;

		objects.len = 0;
		buffer_printf(&objects, "%s\n", tip->target);
		if (!is_whole(checkout, &objects, &(struct err){ 0 }))
			name = tip_title(tip->path);
	}
	(void)wrap(e, "read the history of '%s'", name);
	e->code = ERR_CORRUPT;
	return advise(e, "in the sandbox, delete it, or complete it with 'git fetch --unshallow'");
}

static enum archive_type type_of_mode(mode_t mode)
{
	return S_ISDIR(mode) ? ARCHIVE_DIR :
	       S_ISLNK(mode) ? ARCHIVE_SYMLINK :
	       mode	     ? ARCHIVE_FILE :
			       ABSENT;
}

/* A later checkout would write what the commit has, whatever the guest's files are now. */
static int has_guarded(struct merge *merge, const struct checkout *checkout,
		       const struct index *difference, const char *commit, struct err *e)
{
	scoped_index paths = { 0 };
	size_t link_count = 0;

	for (size_t i = 0; i < index_count(difference); i++) {
		const struct item *item = index_at(difference, i);

		if (S_ISLNK(DIFFERENCE_NEW_MODE(item)))
			index_add_path(&paths, checkout_git_path(checkout, item->entry.path));
	}

	scoped_heap struct git_object *links = git_read_paths(&checkout->repository, commit, &paths,
							      merge->blobs, e);
	if (!links)
		return -1;
	for (size_t i = 0; i < index_count(difference); i++) {
		const struct item *item = index_at(difference, i);
		const enum archive_type type = type_of_mode(DIFFERENCE_NEW_MODE(item));
		scoped_heap char *target = type == ARCHIVE_SYMLINK ?
						   blob_read(links[link_count++].blob, PATH_MAX) :
						   NULL;
		const int hold = guard_judge(&merge->guard, item->entry.path, type,
					     target && *target ? target : "/", e);

		if (hold)
			return hold < 0 ? -1 : true;
	}
	return false;
}

static int can_move_unguarded(struct merge *merge, const struct checkout *checkout, const char *old,
			      const char *new, struct err *e)
{
	scoped_index difference = { 0 };

	if (difference_read(&checkout->repository, checkout->path, old, new, &difference, e) < 0)
		return -1;

	const int is_guarded = has_guarded(merge, checkout, &difference, new, e);
	return is_guarded < 0 ? -1 : !is_guarded;
}

/* A later `git switch` or `git stash pop` would write it. A stash has untracked files apart. */
static int is_unguarded(struct merge *merge, const struct checkout *checkout, const char *name,
			const char *new, struct err *e)
{
	const struct repository *repository = &checkout->repository;
	const char *head = refs_head(&checkout->host);
	scoped_heap char *third_parent = xasprintf("%s^3", new);
	scoped_heap char *fork = head ? git_read_line(repository, GIT("merge-base", head, new)) :
					NULL;
	scoped_heap char *untracked =
		path_is_beneath(name, GUESTS_STASHES) ?
			git_read_line(repository, GIT("rev-parse", "--verify", third_parent)) :
			NULL;
	const int result = can_move_unguarded(merge, checkout, fork, new, e);

	return result > 0 && untracked ? can_move_unguarded(merge, checkout, NULL, untracked, e) :
					 result;
}

/* Returns an enum fate, or -1. */
static int check_new(struct merge *merge, struct checkout *checkout, const char *name,
		     const char *new, enum fate fate, struct err *e)
{
	if (tip_kind(name) == CHANGE_TAG || path_is_beneath(name, REFS_NOTES))
		return fate;
	if (++checkout->new_count > NEW_MAX)
		return fail(e, "over %d branches and stashes are new; delete some", NEW_MAX);

	const int is_harmless = is_unguarded(merge, checkout, name, new, e);
	return is_harmless < 0 ? -1 : is_harmless ? (int)fate : FATE_GUARDED;
}

/* A tag "main", or a branch "origin/main", would change what the user's commands mean. */
static bool would_shadow(const struct refs *host, const char *name)
{
	static const char *const forms[][2] = {
		{ "refs", "" },	      { REFS_HEADS, "" },	 { REFS_TAGS, "" },
		{ REFS_REMOTES, "" }, { REFS_REMOTES, "/main" }, { REFS_REMOTES, "/master" }
	};
	const char *title = ref_short_name(name);

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		scoped_heap char *other = xasprintf("%s/%s%s", forms[i][0], title, forms[i][1]);

		if (refs_get(host, other))
			return true;
	}
	return strcmp(title, GIT_HEAD) == 0;
}

static bool is_forward(const struct checkout *checkout, const char *name, const char *new)
{
	const char *old = refs_get(&checkout->host, name),
		   *before = refs_get(&checkout->guest_before, name);

	if (!old)
		return !before;
	/* If the guest was ahead already, the user has dropped those commits or not taken them. */
	return git_is_ancestor(&checkout->repository, old, new) &&
	       (!before || objects_match(before, old) ||
		!git_is_ancestor(&checkout->repository, old, before));
}

/* Returns an enum fate, or -1. */
static int judge_tip(struct merge *merge, struct checkout *checkout, const char *name,
		     const char *new, struct err *e)
{
	const struct item *hosts = index_find(&checkout->host.all, name);
	const bool is_current = refs_is_current(&checkout->host, name);
	const enum fate aside = path_is_beneath(name, "refs") ? FATE_ASIDE : FATE_ASIDE_IF_NEW;

	if (path_is_beneath(name, GUESTS_STASHES))
		return check_new(merge, checkout, name, new, FATE_STASH, e);
	if (!hosts && !is_current) {
		if (aside != FATE_ASIDE || !is_forward(checkout, name, new) ||
		    would_shadow(&checkout->host, name))
			return aside;
		return check_new(merge, checkout, name, new, FATE_CREATE, e);
	}
	if (path_is_beneath(name, REFS_TAGS))
		return FATE_ASIDE;
	if (hosts && git_is_ancestor(&checkout->repository, new, hosts->entry.target))
		return FATE_NONE;
	if (checkout->is_host_busy || !is_forward(checkout, name, new))
		return aside;
	if (is_current)
		return refs_is_current(&checkout->guest, name) && !checkout->is_guest_busy ?
			       FATE_ADVANCE :
			       aside;
	if (hosts->flags & REF_IS_CHECKED_OUT)
		return aside;

	const int can_move = can_move_unguarded(merge, checkout, hosts->entry.target, new, e);
	return can_move < 0 ? -1 : can_move ? FATE_MOVE : FATE_GUARDED;
}

static const char *find_obstacle_among_files(struct merge *merge, const struct checkout *checkout)
{
	for (size_t i = 0; i < index_count(&checkout->difference); i++) {
		const char *path = index_at(&checkout->difference, i)->entry.path;
		struct file *file = baseline_find(merge->baseline, path);
		const struct step step = file ? merge_decide(merge, file) : (struct step){ 0 };

		free(step.copy);
		if (archive_excludes_within(merge->excludes, path) || (file && file->is_secret))
			return "it changes a file that the sandbox was not sent";
		if (file && file->hold && !versions_match(file->guest, file->base) &&
		    step.action != ACTION_AGREE)
			return GUARDED_NOTE;
		if (step.action == ACTION_COPY || step.kind == CHANGE_CONFLICT ||
		    (file && file->has_conflict && step.action == ACTION_NONE))
			return "it conflicts with your edits";
	}
	return NULL;
}

/* Sets checkout->obstacle if the host's branch cannot move together with its files. */
static int try_to_advance(struct merge *merge, struct checkout *checkout, struct err *e)
{
	const char *old = refs_head(&checkout->host), *new = refs_head(&checkout->guest);
	const int is_guarded = has_guarded(merge, checkout, &checkout->difference, new, e);
	scoped_rejoined rejoined = { 0 };

	if (is_guarded < 0 || apart_rejoin(merge, checkout, REJOIN_HOST_MOVES, &rejoined, e) < 0)
		return -1;
	checkout->obstacle = is_guarded ? GUARDED_NOTE : find_obstacle_among_files(merge, checkout);
	if (!checkout->obstacle && !refs_can_move_index(&checkout->repository, old, new))
		checkout->obstacle = "it conflicts with what you have staged, or Git is locked";
	if (checkout->obstacle)
		apart_take_back_rejoin(&rejoined);
	checkout->host_advances = !checkout->obstacle;
	return 0;
}

/* The guest has no commits of its own, so it goes wherever the user has moved the branch. */
static bool should_follow(const struct checkout *checkout)
{
	const char *name = checkout->guest.current;
	const char *hosts = refs_head(&checkout->host), *guests = refs_head(&checkout->guest);
	const char *agreed = refs_get(&checkout->agreed, name);

	if (!refs_is_current(&checkout->host, name) || !hosts || objects_match(hosts, guests) ||
	    objects_match(hosts, agreed) || checkout->is_host_busy || checkout->is_guest_busy)
		return false;
	return !guests || objects_match(guests, agreed) ||
	       git_is_ancestor(&checkout->repository, guests, hosts);
}

static int plan_files(struct merge *merge, struct checkout *checkout, struct err *e)
{
	struct item *tip = checkout->guest.current ?
				   index_find(&checkout->tips, checkout->guest.current) :
				   NULL;

	/* Without a HEAD, the guest's are plain files. */
	if (checkout->guest.current &&
	    difference_read(&checkout->repository, checkout->path, refs_head(&checkout->host),
			    refs_head(&checkout->guest), &checkout->difference, e) < 0)
		return -1;
	if (tip && tip->flags == FATE_ADVANCE) {
		if (try_to_advance(merge, checkout, e) < 0)
			return -1;
		if (!checkout->host_advances)
			tip->flags = FATE_ASIDE;
	} else {
		checkout->guest_follows = should_follow(checkout);
	}
	return apart_plan(merge, checkout, e);
}

static int plan(struct merge *merge, struct checkout *checkout, struct err *e)
{
	if (find_tips(checkout, e) < 0 || git_objects_check(merge, checkout, e) < 0 ||
	    check_whole(checkout, e) < 0)
		return -1;
	for (size_t i = 0; i < index_count(&checkout->tips); i++) {
		struct item *tip = index_at(&checkout->tips, i);
		const int fate = judge_tip(merge, checkout, tip->entry.path, tip->entry.target, e);

		if (fate < 0)
			return -1;
		tip->flags = fate;
	}
	return plan_files(merge, checkout, e);
}

int checkouts_plan(struct merge *merge, struct err *e)
{
	apart_forget_outside_checkouts(merge);
	for_each_checkout(checkout, merge) {
		if (plan(merge, checkout, e) < 0)
			return wrap(e, "take the sandbox's commits");
	}
	return 0;
}
