/* Decides where each of a guest's commits goes, and what that means for its files. */
#include "sandbox/workspace/git/diverged.h"

#define TIPS_MAX 100000
#define NEW_MAX 1000	 /* branches and stashes, whose files are checked */
#define COMPARED_MAX 256 /* references that both sides have, since each takes calls of its own */

enum change_kind tip_kind(const char *name)
{
	if (path_is_beneath(name, GUEST_STASHES))
		return CHANGE_STASH;
	return path_is_beneath(name, REFS_TAGS) ? CHANGE_TAG : CHANGE_BRANCH;
}

const char *tip_display_name(const char *name)
{
	if (strcmp(name, GIT_HEAD) == 0)
		return "detached";
	return path_is_beneath(name, GUEST_STASHES) ? path_last_name(name) : ref_short_name(name);
}

static bool is_imported(const char *name)
{
	return !path_is_beneath(name, "refs") || path_is_beneath(name, REFS_HEADS) ||
	       path_is_beneath(name, REFS_TAGS) || path_is_beneath(name, REFS_NOTES);
}

static int find_tips(struct checkout *checkout, struct err *e)
{
	size_t compared = 0;

	for_each_item(ref, &checkout->guest.all) {
		const char *on_host = refs_get(&checkout->host, ref->entry.path);

		if (!is_imported(ref->entry.path) || objects_match(ref->entry.target, on_host) ||
		    objects_match(ref->entry.target,
				  refs_get(&checkout->guest_before, ref->entry.path)))
			continue;
		index_add(&checkout->tips, &ref->entry);
		compared += on_host || !path_is_beneath(ref->entry.path, "refs");
	}
	if (index_count(&checkout->tips) > TIPS_MAX || compared > COMPARED_MAX)
		return fail(e, "over %d references are new, or over %d have moved; delete some",
			    TIPS_MAX, COMPARED_MAX);
	return 0;
}

static bool is_connected(const struct checkout *checkout, const struct buffer *objects,
			 struct err *e)
{
	struct git_call walk = GIT("rev-list", "--objects", "--quiet", "--missing=allow-promisor",
				   "--stdin", "--not", "--all");

	walk.input = objects;
	return git_do(&checkout->repository, walk, e) == 0;
}

/* The host may have pruned objects that it had, or the guest may be halfway through a commit. */
static int check_connected(const struct checkout *checkout, struct err *e)
{
	const char *name = GIT_HEAD;
	scoped_buffer objects = { 0 };

	checkout_list_wanted(checkout, &objects);
	if (!objects.len || is_connected(checkout, &objects, e))
		return 0;
	for (size_t i = 0; i < min_u64(index_count(&checkout->tips), COMPARED_MAX); i++) {
		const struct archive_entry *tip = &index_at(&checkout->tips, i)->entry;

		objects.len = 0;
		buffer_printf(&objects, "%s\n", tip->target);
		if (!is_connected(checkout, &objects, &(struct err){ 0 }))
			name = tip_display_name(tip->path);
	}
	(void)wrap(e, "read the history of '%s'", name);
	e->code = ERR_CORRUPT;
	return advise(e, "in the sandbox, delete it, or complete it with 'git fetch --unshallow'");
}

static enum archive_type type_of_mode(mode_t mode)
{
	if (!mode)
		return ABSENT;
	if (S_ISDIR(mode))
		return ARCHIVE_DIR;
	return S_ISLNK(mode) ? ARCHIVE_SYMLINK : ARCHIVE_FILE;
}

/*
 * Returns whether the guard withholds any path of @difference as @commit has it, or -1. A later
 * checkout would write that, whatever the guest's files are now.
 */
static int has_guarded(const struct checkout *checkout, const struct index *difference,
		       const char *commit, struct err *e)
{
	struct merge *merge = checkout->merge;
	scoped_buffer paths = { 0 };
	size_t link_count = 0;

	for_each_item(item, difference) {
		if (S_ISLNK(DIFFERENCE_NEW_MODE(item)))
			strings_printf(&paths, "%s", checkout_git_path(checkout, item->entry.path));
	}

	scoped_heap struct git_object *links = git_read_paths(&checkout->repository, commit, &paths,
							      merge->blobs, e);
	if (!links)
		return -1;
	for_each_item(item, difference) {
		const enum archive_type type = type_of_mode(DIFFERENCE_NEW_MODE(item));
		scoped_heap char *target = type == ARCHIVE_SYMLINK ?
						   blob_read(links[link_count++].blob, PATH_MAX) :
						   NULL;
		const int reason = guard_check_path(&merge->guard, item->entry.path, type,
						    target && *target ? target : "/", e);

		if (reason)
			return reason < 0 ? -1 : true;
	}
	return false;
}

/* Returns @action unless going from @old to @new writes a guarded file; or -1. */
static int unless_guarded(const struct checkout *checkout, enum tip_action action, const char *old,
			  const char *new, struct err *e)
{
	scoped_index difference = { 0 };

	if (difference_read(&checkout->repository, checkout->path, old, new, &difference, e) < 0)
		return -1;

	const int is_guarded = has_guarded(checkout, &difference, new, e);
	if (is_guarded < 0)
		return -1;
	return is_guarded ? TIP_RENAME_GUARDED : (int)action;
}

/* The same for a new reference, whose files a later `git switch` or `git stash pop` would write. */
static int check_new(struct checkout *checkout, enum tip_action action, const char *name,
		     const char *new, struct err *e)
{
	const struct repository *repository = &checkout->repository;
	const char *head = refs_head(&checkout->host);

	if (tip_kind(name) == CHANGE_TAG || path_is_beneath(name, REFS_NOTES))
		return action;
	if (++checkout->new_count > NEW_MAX)
		return fail(e, "over %d branches and stashes are new; delete some", NEW_MAX);

	scoped_heap char *fork = head ? git_read_line(repository, GIT("merge-base", head, new)) :
					NULL;
	const int result = unless_guarded(checkout, action, fork, new, e);
	if (result != TIP_PUSH_STASH)
		return result;

	/* A stash has its untracked files in its third parent. */
	scoped_heap char *parent = xasprintf("%s^3", new);
	scoped_heap char *untracked = git_read_line(repository,
						    GIT("rev-parse", "--verify", parent));
	return untracked ? unless_guarded(checkout, action, NULL, untracked, e) : result;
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

/* Returns an enum tip_action, or -1. */
static int choose_action(struct checkout *checkout, const char *name, const char *new,
			 struct err *e)
{
	const struct item *on_host = index_find(&checkout->host.all, name);
	const bool is_current = refs_is_current(&checkout->host, name);
	const enum tip_action renamed = path_is_beneath(name, "refs") ? TIP_RENAME :
									TIP_RENAME_IF_NEW;

	if (path_is_beneath(name, GUEST_STASHES))
		return check_new(checkout, TIP_PUSH_STASH, name, new, e);
	if (!on_host && !is_current) {
		if (renamed != TIP_RENAME || !is_forward(checkout, name, new) ||
		    would_shadow(&checkout->host, name))
			return renamed;
		return check_new(checkout, TIP_CREATE, name, new, e);
	}
	if (path_is_beneath(name, REFS_TAGS))
		return TIP_RENAME;
	if (on_host && git_is_ancestor(&checkout->repository, new, on_host->entry.target))
		return TIP_SKIP;
	if (checkout->is_host_busy || !is_forward(checkout, name, new))
		return renamed;
	if (is_current && refs_is_current(&checkout->guest, name) && !checkout->is_guest_busy)
		return TIP_ADVANCE;
	if (is_current || (on_host->flags & REF_IS_CHECKED_OUT))
		return renamed;
	return unless_guarded(checkout, TIP_FAST_FORWARD, on_host->entry.target, new, e);
}

static const char *find_obstacle_among_files(struct merge *merge, const struct checkout *checkout)
{
	for_each_item(item, &checkout->difference) {
		const char *path = item->entry.path;
		struct file *file = baseline_find(merge->baseline, path);
		const struct step step = file ? merge_decide(merge, file) : (struct step){ 0 };

		free(step.copy);
		if (archive_excludes_within(merge->excludes, path) || (file && file->is_secret))
			return "it changes a file that the sandbox was not sent";
		if (file && file->withheld && !versions_match(file->guest, file->base) &&
		    step.action != ACTION_AGREE)
			return GUARDED_NOTE;
		if (step.action == ACTION_COPY || step.kind == CHANGE_CONFLICT ||
		    (file && file->has_conflict && step.action == ACTION_NONE))
			return "it conflicts with your edits";
	}
	return NULL;
}

/* Sets checkout->obstacle if the host's branch cannot move together with its files. */
static int try_to_advance(struct checkout *checkout, struct err *e)
{
	const char *old = refs_head(&checkout->host), *new = refs_head(&checkout->guest);
	const int is_guarded = has_guarded(checkout, &checkout->difference, new, e);
	scoped_buffer undo_log = { 0 };

	if (is_guarded < 0 || diverged_rejoin(checkout, REJOIN_HOST_MOVES, &undo_log, e) < 0)
		return -1;
	checkout->obstacle = is_guarded ? GUARDED_NOTE :
					  find_obstacle_among_files(checkout->merge, checkout);
	if (!checkout->obstacle && !refs_can_move_index(&checkout->repository, old, new))
		checkout->obstacle = "it conflicts with what you have staged, or Git is locked";
	if (checkout->obstacle)
		diverged_cancel_rejoin(&undo_log);
	checkout->host_advances = !checkout->obstacle;
	return 0;
}

/* A guest without commits of its own goes wherever the user has moved the branch. */
static bool should_follow(const struct checkout *checkout)
{
	const char *name = checkout->guest.current;
	const char *on_host = refs_head(&checkout->host), *in_guest = refs_head(&checkout->guest);
	const char *agreed = refs_get(&checkout->agreed, name);

	if (!refs_is_current(&checkout->host, name) || !on_host ||
	    objects_match(on_host, in_guest) || objects_match(on_host, agreed) ||
	    checkout->is_host_busy || checkout->is_guest_busy)
		return false;
	return !in_guest || objects_match(in_guest, agreed) ||
	       git_is_ancestor(&checkout->repository, in_guest, on_host);
}

static int plan_files(struct checkout *checkout, struct err *e)
{
	const char *current = checkout->guest.current;
	struct item *tip = current ? index_find(&checkout->tips, current) : NULL;

	/* Without a HEAD, the guest's files are just files. */
	if (current &&
	    difference_read(&checkout->repository, checkout->path, refs_head(&checkout->host),
			    refs_head(&checkout->guest), &checkout->difference, e) < 0)
		return -1;
	if (tip && tip->flags == TIP_ADVANCE) {
		if (try_to_advance(checkout, e) < 0)
			return -1;
		if (!checkout->host_advances)
			tip->flags = TIP_RENAME;
	} else {
		checkout->guest_follows = should_follow(checkout);
	}
	return diverged_plan(checkout, e);
}

static int plan(struct checkout *checkout, struct err *e)
{
	if (find_tips(checkout, e) < 0 || quarantine_check(checkout, e) < 0 ||
	    check_connected(checkout, e) < 0)
		return -1;
	for_each_item(tip, &checkout->tips) {
		const int action = choose_action(checkout, tip->entry.path, tip->entry.target, e);

		if (action < 0)
			return -1;
		tip->flags = action;
	}
	return plan_files(checkout, e);
}

int checkouts_plan(struct merge *merge, struct err *e)
{
	for_each_file(file, merge->baseline) {
		if (file->is_diverged && !checkout_of(merge, file->path))
			file->is_diverged = false;
	}
	for_each_checkout(checkout, merge) {
		if (plan(checkout, e) < 0)
			return wrap(e, "take the sandbox's commits");
	}
	return 0;
}
