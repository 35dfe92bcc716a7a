#include "sandbox/git_return.h"

#include <stdio.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/folder.h"
#include "sandbox/git_branches.h"
#include "sandbox/git_guard.h"
#include "sandbox/git_objects.h"
#include "sandbox/version.h"

#define REFERENCES GIT_FOLDER "/refs"
#define MODE_OF_TREE 040000
#define BATCH_HEADER_MAX 32

static bool is_state(const char *path)
{
	return strcmp(path, GIT_FOLDER "/" GIT_HEAD) == 0 ||
	       strcmp(path, GIT_FOLDER "/index") == 0 ||
	       strcmp(path, GIT_FOLDER "/packed-refs") == 0 || path_is_beneath(path, REFERENCES);
}

/* Looks at the paths that @index has. */
static bool has_moved_on(struct tree *host, const struct index *sent, const struct index *index)
{
	for (size_t i = 0; i < index_count(index); i++) {
		const char *path = index_at(index, i)->entry.path;
		const struct item *then = is_state(path) ? index_find(sent, path) : NULL;

		if (is_state(path) &&
		    !versions_match(version_on_host(host, path, then), version_of(then)))
			return true;
	}
	return false;
}

/* A merge of the files could delete the objects that such a reference needs. */
static bool has_new_reference(int host, const char *folder, const struct index *sent)
{
	scoped_listing *listing = listing_open(host, folder);

	for (const char *name; (name = listing_next(listing));) {
		scoped_heap char *path = xasprintf("%s/%s", folder, name);
		const struct item *then = index_find(sent, path);

		if (!then ||
		    (version_of(then).type == PARCEL_FOLDER && has_new_reference(host, path, sent)))
			return true;
	}
	return false;
}

static bool is_or_lies_in(const char *path, const char *folder)
{
	return strcmp(path, folder) == 0 || path_is_beneath(path, folder);
}

/* Submodules and large files are kept there too, and do not come through Git. */
static void settle_gits_files(const struct repository *repository, const struct index *index)
{
	for (size_t i = 0; i < index_count(index); i++) {
		struct item *item = index_at(index, i);
		const char *path = item->entry.path;

		if (is_or_lies_in(path, GIT_FOLDER) && !item->is_guarded &&
		    (repository->is_linked || !(is_or_lies_in(path, GIT_FOLDER "/modules") ||
						is_or_lies_in(path, GIT_FOLDER "/lfs"))))
			item->is_settled = true;
	}
}

/* Files that may be as the commit has them, and the names of the commit's blobs. */
struct candidates {
	struct buffer items, blobs;
};

static void candidates_free(struct candidates *candidates)
{
	buffer_free(&candidates->items);
	buffer_free(&candidates->blobs);
}

static void judge_path(struct item *sent, struct item *theirs, mode_t mode, const char *blob,
		       struct candidates *candidates)
{
	const enum parcel_type type = version_of(theirs).type;

	if (!theirs) {
		if (sent && !mode)
			sent->is_settled = true;
	} else if (theirs->is_guarded ||
		   (sent && (version_of(sent).type == PARCEL_FOLDER) != (type == PARCEL_FOLDER))) {
		return;
	} else if (type == PARCEL_FOLDER) {
		theirs->is_settled |= mode == MODE_OF_TREE && !sent;
	} else if (type == PARCEL_SYMLINK ?
			   S_ISLNK(mode) :
			   type == PARCEL_FILE && S_ISREG(mode) &&
				   !((mode ^ theirs->entry.header.mode) & S_IXUSR)) {
		buffer_append(&candidates->items, &theirs, sizeof(struct item *));
		buffer_printf(&candidates->blobs, "%s\n", blob);
	}
}

/* Git gives each as its size on a line, its content, and an empty line. */
static void settle_equal_files(const struct repository *repository,
			       const struct candidates *candidates)
{
	struct item *const *items = (struct item **)candidates->items.bytes;
	struct git_call call = GIT("cat-file", "--batch=%(objectsize)");
	scoped_fd names = call.input = file_in_memory(candidates->blobs.bytes,
						      candidates->blobs.len);
	scoped_fd blobs = repository_run(repository, call, &(struct err){ 0 });
	off_t at = 0;

	for (size_t i = 0; i < candidates->items.len / sizeof(struct item *); i++) {
		char header[BATCH_HEADER_MAX] = "", *end;
		uint64_t hash;

		(void)!pread(blobs, header, sizeof(header) - 1, at);

		const uint64_t size = strtoull(header, &end, 10);
		if (*end != '\n' || lseek(blobs, at + (end + 1 - header), SEEK_SET) < 0 ||
		    parcel_copy(blobs, -1, size, &hash) < 0)
			return;
		items[i]->is_settled = hash == items[i]->hash;
		at = lseek(blobs, 1, SEEK_CUR);
	}
}

/* What a branch holds stays out of the work tree. If Git cannot tell, it comes back as files. */
static void settle_committed(const struct repository *repository, const struct index *sent,
			     const struct index *arrived, const char *commit)
{
	scoped(candidates_free) struct candidates candidates = { 0 };
	scoped_buffer records = { 0 };

	if (repository_read(repository,
			    GIT("diff-tree", "-r", "-t", "-z", "--no-renames", GIT_HEAD, commit,
				"--"),
			    &records, &(struct err){ 0 }) < 0)
		return;

	/* Each is ":OLD_MODE MODE OLD_OBJECT OBJECT STATUS", and then the path. */
	struct message rest = { .bytes = records.bytes, .len = records.len };
	for (const char *facts, *path;
	     (facts = message_take_text(&rest)) && (path = message_take_text(&rest));) {
		char mode[8], blob[65];

		if (sscanf(facts, "%*s %7s %*s %64s", mode, blob) == 2)
			judge_path(index_find(sent, path), index_find(arrived, path),
				   strtoul(mode, NULL, 8), blob, &candidates);
	}
	if (candidates.items.len)
		settle_equal_files(repository, &candidates);
}

int git_return(const struct merge_request *request, struct tree *host, struct index *arrived,
	       struct err *e)
{
	const struct index *sent = request->sent;
	scoped_repository repository = { 0 };
	scoped_index tips = { 0 }, known = { 0 };

	if (version_of(index_find(sent, GIT_FOLDER)).type != PARCEL_FOLDER ||
	    !repository_find(&repository, request->path, request->size_max) ||
	    !(repository.is_linked || has_moved_on(host, sent, sent) ||
	      has_moved_on(host, sent, arrived) ||
	      has_new_reference(request->folder, REFERENCES, sent)))
		return 0;
	if (git_branches_find_tips(request, arrived, &tips, e) < 0)
		return -1;
	if (index_count(&tips) || git_objects_have_arrived(arrived) ||
	    version_of(index_find(arrived, GIT_FOLDER "/" GIT_HEAD)).type == PARCEL_FILE) {
		const struct item *current = git_branches_current(request, arrived, &tips);

		/* Without Git, a merge of the files at least loses nothing. */
		if (git_branches_list(&repository, &known, e) < 0)
			return repository.is_linked ? wrap(e, "take the sandbox's commits") : 0;
		if (git_objects_import(&repository, arrived, request->parcel, e) < 0 ||
		    git_branches_update(&repository, request, &tips, current, &known, e) < 0)
			return wrap(e, "take the sandbox's commits");

		const char *commit = current ? current->entry.target :
					       git_branches_switched_to(request, arrived, &known);
		if (commit)
			settle_committed(&repository, sent, arrived, commit);
	}
	settle_gits_files(&repository, sent);
	settle_gits_files(&repository, arrived);
	return 0;
}
