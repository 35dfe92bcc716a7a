#include "sandbox/workspace/scan.h"

#include <fcntl.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/upload.h"
#include "sandbox/workspace/merge.h"

/* A file: where it is now, and its path in the workspace. */
struct node {
	int parent;
	const char *name, *path;
	const char *source; /* or NULL */
	int depth;
};

static int add_node(struct scan *scan, struct node node, struct err *e);

static int add_content(struct scan *scan, struct node dir, struct err *e)
{
	scoped_listing *listing = listing_open(dir.parent, dir.name);

	if (!listing)
		return errno == ENOENT ? 0 : fail_errno(e, "list %s", dir.path);
	/* A listing that broke off would make the rest look deleted. */
	for (const char *name; errno = 0, (name = listing_next(listing));) {
		scoped_heap char *path = path_join(dir.path, name);
		scoped_heap char *source = dir.source ? path_join(dir.source, name) : NULL;
		const struct node node = { .parent = listing_fd(listing),
					   .name = name,
					   .path = path,
					   .source = source,
					   .depth = dir.depth + 1 };

		if (add_node(scan, node, e) < 0)
			return -1;
	}
	return errno ? fail_errno(e, "list %s", dir.path) : 0;
}

static int add_node(struct scan *scan, struct node node, struct err *e)
{
	struct stat st;

	if (node.depth && archive_excludes(scan->excludes, node.path))
		return 0;
	if (fstatat(node.parent, node.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : fail_errno(e, "read %s", node.path);
	if (node.depth > ARCHIVE_DEPTH_MAX || strlen(node.path) >= PATH_MAX)
		return fail(e, "%.200s... is over %d folders deep or %d bytes long; move it",
			    node.path, ARCHIVE_DEPTH_MAX, PATH_MAX - 1);
	if (index_count(&scan->found) == ARCHIVE_ENTRIES_MAX)
		return fail(e, "there are over %d files; take fewer", ARCHIVE_ENTRIES_MAX);
	if (version_type_of(&st) == SPECIAL)
		return 0;

	struct item *item = index_add_pair(&scan->found, node.path, node.source ?: "");
	item->entry.header.type = version_type_of(&st);
	item->entry.header.mode = st.st_mode & ACCESSPERMS;
	item->entry.header.size = S_ISREG(st.st_mode) ? st.st_size : 0;
	item->stamp = archive_stamp(node.path, &st);
	if (!S_ISDIR(st.st_mode) &&
	    strncmp(node.name, ARCHIVE_PART_PREFIX, strlen(ARCHIVE_PART_PREFIX)) == 0)
		item->flags = SCAN_LEFTOVER;
	/* git_upload_repositories() lists what a repository's folder is to hold. */
	if (!S_ISDIR(st.st_mode) || strcmp(node.name, GIT_DIR) == 0)
		return 0;
	return add_content(scan, node, e);
}

int scan_add_tree(struct scan *scan, const char *source, const char *path, struct err *e)
{
	const struct node top = {
		.parent = AT_FDCWD, .name = source, .path = path, .source = source, .depth = 1
	};

	return add_node(scan, top, e);
}

struct item *scan_add_generated(struct scan *scan, const char *path, const void *bytes, size_t len,
				struct err *e)
{
	scoped_fd content = file_in_memory(bytes, len);
	struct version version = { .type = ARCHIVE_FILE, .mode = 0644 };

	if (!scan->generated)
		scan->generated = blobs_own(scan->blobs, store_temporary_file(e));
	if (scan->generated < 0)
		return NULL;

	const off_t offset = lseek(scan->generated, 0, SEEK_END);
	if (content < 0 || archive_copy(content, scan->generated, len, &version.hash) < 0) {
		(void)fail_errno(e, "write %s to the store", path);
		return NULL;
	}

	struct item *item = index_add_version(&scan->found, path, version);
	item->entry.header.size = len;
	item->offset = offset;
	item->flags = SCAN_GENERATED;
	if (!scan_is_included(scan, path) && secrets_are_in_file(scan->secrets, content))
		item->flags |= SCAN_HAS_SECRET;
	return item;
}

bool scan_is_included(const struct scan *scan, const char *path)
{
	return archive_excludes_within(scan->includes, path);
}

bool scan_is_left_out(const struct scan *scan, const char *path)
{
	const struct item *item = index_find(&scan->found, path);

	return item ? item->flags & SCAN_WITHHELD : archive_excludes_within(scan->excludes, path);
}

bool scan_is_as_base(const struct item *item, const struct file *file)
{
	if (!file)
		return false;
	if (item->entry.header.type == ARCHIVE_DIR || (item->flags & SCAN_GENERATED))
		return versions_match(version_of(item), file->base);
	return file->stamp == item->stamp;
}

static int open_source(struct scan *scan, const struct item *item)
{
	if (*item->entry.target)
		return open(item->entry.target, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	return tree_open(&scan->host, item->entry.path);
}

/* What the guest has already need not be read again. */
static void mark_secrets(struct scan *scan, size_t first)
{
	for (size_t i = first; i < index_count(&scan->found); i++) {
		struct item *item = index_at(&scan->found, i);
		const char *path = item->entry.path;

		if (item->entry.header.type != ARCHIVE_FILE || item->flags || is_git_object(path))
			continue;

		const bool is_known = scan_is_as_base(item, baseline_find(scan->baseline, path));
		if ((is_known && !scan->is_first) || scan_is_included(scan, path))
			continue;
		if (!git_dir_end(path) && usually_holds_credentials(&scan->host, path))
			item->flags |= SCAN_CREDENTIAL;
		if (is_known || !secrets_exist(scan->secrets))
			continue;

		scoped_fd fd = open_source(scan, item);
		if (secrets_are_in_file(scan->secrets, fd))
			item->flags |= SCAN_HAS_SECRET;
	}
}

int scan_dir(struct scan *scan, struct err *e)
{
	const struct node root = { .parent = scan->dir, .name = ".", .path = ARCHIVE_ROOT };

	scan->host = (struct tree)TREE_INIT(scan->dir, -1, -1);
	if (add_node(scan, root, e) < 0)
		return -1;
	index_sort(&scan->found);
	mark_secrets(scan, 0);
	if (git_check_tracked_secrets(scan, e) < 0)
		return -1;

	struct scan git_files = *scan;
	git_files.found = (struct index){ 0 };

	const size_t count = index_count(&scan->found);
	const int result = git_upload_repositories(scan, &git_files, e);
	scan->generated = git_files.generated;
	buffer_append(&scan->found.items, git_files.found.items.bytes, git_files.found.items.len);
	buffer_free(&git_files.found.items);
	mark_secrets(scan, count);
	if (index_count(&scan->found) > count) {
		index_sort(&scan->found);
		index_drop_repeats(&scan->found, ARCHIVE_DIR);
	}
	return result;
}

void scan_close(struct scan *scan)
{
	if (index_count(&scan->found))
		tree_close(&scan->host);
	index_free(&scan->found);
}

static const char *reason_for(const struct item *item)
{
	if (item->flags & SCAN_COMMITTED_SECRET)
		return "Git has a secret's value, so the repository is not sent; see --include";
	if (item->flags & SCAN_HAS_SECRET)
		return "it holds a secret's value, so it is not sent; see --include";
	if (item->flags & SCAN_CREDENTIAL)
		return "it may hold credentials, so it is not sent; see --include and --secret";
	if (item->flags & SCAN_CLEANED)
		return "its passwords and tokens are not sent; see --include";
	return NULL;
}

void scan_report(const struct scan *scan, struct changes *changes)
{
	struct baseline *baseline = scan->baseline;

	for_each_file(file, baseline) {
		if (file->is_secret && !scan_is_left_out(scan, file->path))
			file->is_secret = false;
	}
	for_each_item(item, &scan->found) {
		if (!reason_for(item) || is_conflict_copy_name(item->entry.path))
			continue;

		struct file *file = baseline_get(baseline, item->entry.path);
		if (!file->is_secret || scan->is_first)
			changes_add(changes, CHANGE_SECRET, file->path,
				    item->entry.header.type == ARCHIVE_DIR, reason_for(item));
		file->is_secret = item->flags & SCAN_WITHHELD;
	}
	baseline_sort(baseline);
	for_each_item(item, &scan->found) {
		if (item->flags & SCAN_LEFTOVER)
			file_set_synced(baseline_get(baseline, item->entry.path), version_of(item),
					item->stamp);
	}
	baseline_sort(baseline);
}

static void on_packed(void *context, const char *path, const struct stat *st, uint64_t hash)
{
	struct scan_packer *packer = context;
	const struct version version = { .type = version_type_of(st),
					 .mode = st->st_mode & ACCESSPERMS,
					 .hash = hash };

	index_add_version(&packer->packed, path, version)->stamp =
		archive_stamp_is_sure(st, packer->began) ? archive_stamp(path, st) : 0;
}

int scan_packer_begin(struct scan_packer *packer, struct scan *scan, uint64_t size_max,
		      struct err *e)
{
	const int to = blobs_own(scan->blobs, store_temporary_file(e));

	*packer = (struct scan_packer){
		.scan = scan,
		.options = { .size_max = size_max, .on_entry = on_packed, .context = packer },
		.packer = { .options = &packer->options, .to = to },
		.began = realtime_ns(),
	};
	return to;
}

static int add_generated(struct scan_packer *packer, const struct item *item, struct err *e)
{
	const struct scan *scan = packer->scan;

	if (item->entry.header.size && lseek(scan->generated, (off_t)item->offset, SEEK_SET) < 0)
		return fail_errno(e, "read %s from the store", item->entry.path);
	if (packer_add_entry(&packer->packer, &item->entry, scan->generated, e) < 0)
		return -1;
	index_add(&packer->packed, &item->entry)->hash = item->hash;
	if (item->entry.header.type == ARCHIVE_FILE)
		blobs_add(scan->blobs, blob_of_item(item, scan->generated));
	return 0;
}

int scan_packer_add(struct scan_packer *packer, const struct item *item, struct err *e)
{
	const char *path = item->entry.path, *name = item->entry.target;
	const size_t count = index_count(&packer->packed);
	const uint64_t size_before = packer->packer.size;

	if (item->flags & SCAN_GENERATED)
		return add_generated(packer, item, e);

	const int parent = *name ? AT_FDCWD : tree_find(&packer->scan->host, path, &name);
	if (parent == -1)
		return errno == ENOENT ? 0 : fail_errno(e, "read %s", path);
	if (packer_add(&packer->packer, parent, name, path, e) < 0)
		return -1;
	if (index_count(&packer->packed) == count)
		return 0;

	/* A file's content is the last that was written. A hard link has none. */
	const struct item *packed = index_at(&packer->packed, count);
	struct blob blob = { .hash = packed->hash,
			     .size = packer->packer.size - size_before,
			     .fd = packer->packer.to };
	if (blob.size)
		blob.offset = lseek(blob.fd, 0, SEEK_CUR) - blob.size;
	if (packed->entry.header.type == ARCHIVE_FILE &&
	    (blob.size || blob.hash == archive_hash("")))
		blobs_add(packer->scan->blobs, blob);
	return 0;
}

void scan_packer_free(struct scan_packer *packer)
{
	packer_free(&packer->packer);
	index_free(&packer->packed);
}
