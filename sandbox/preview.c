#include "sandbox/preview.h"

#include "sandbox/git_guard.h"
#include "sandbox/version.h"

/* Returns whether there is a change. */
static bool classify(struct tree *host, const struct item *sent, const struct item *theirs,
		     struct preview *preview)
{
	const struct version then = version_of(sent), guests = version_of(theirs);

	*preview = (struct preview){ .path = (theirs ?: sent)->entry.path, theirs };
	if (guests.type == PARCEL_UNCHANGED || versions_match(then, guests) ||
	    (!theirs && tree_has_content(host, preview->path)))
		return false;

	const struct version hosts = version_on_host(host, preview->path, sent);
	/* What the host has done in its repository meanwhile makes a branch. */
	const bool clashes = !versions_match(hosts, then) &&
			     !path_is_beneath(preview->path, GIT_FOLDER);

	preview->change = (theirs && theirs->is_guarded) || (sent && sent->is_guarded) ?
				  CHANGE_WITHHELD :
			  clashes ? CHANGE_CONFLICT :
			  !theirs ? CHANGE_DELETED :
			  sent	  ? CHANGE_MODIFIED :
				    CHANGE_ADDED;
	return !versions_match(hosts, guests);
}

ssize_t preview_parcel(const struct merge_request *request,
		       int (*show)(void *context, const struct preview *preview, struct err *e),
		       void *context, struct err *e)
{
	scoped_tree host = TREE_INIT(request->folder, -1, -1);
	struct index *sent = request->sent;
	scoped_index arrived = { 0 };
	ssize_t count = 0;

	if (merge_read_parcel(request, &arrived, e) < 0)
		return -1;
	git_guard(&host, sent, &arrived);
	for (size_t i = 1; i < index_count(&arrived) + index_count(sent); i++) {
		const bool is_theirs = i < index_count(&arrived);
		const struct item *item = is_theirs ? index_at(&arrived, i) :
						      index_at(sent, i - index_count(&arrived));
		const struct item *other = index_find(is_theirs ? sent : &arrived,
						      item->entry.path);
		struct preview preview;

		if (is_theirs ? !classify(&host, other, item, &preview) :
				other || !classify(&host, item, NULL, &preview))
			continue;
		count += preview.change != CHANGE_WITHHELD;
		if (show && show(context, &preview, e) < 0)
			return -1;
	}
	return count;
}
