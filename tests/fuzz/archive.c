/* Fuzzes archives from a guest, which are merged into a workspace or unpacked beside a canary. */
#include <fcntl.h>

#include "base/dir.h"
#include "base/file.h"
#include "proto/archive/confined_tree.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/merge.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

enum name { A, B, DIR_, GIT, CONFIG, HOOKS, HEAD, OUT, OUTSIDE, CANARY, UP, SELF, NONE };
static const char *const names[] = { "a",   "b",       "dir",	 ".git", "config", "hooks", "HEAD",
				     "out", "outside", "canary", "..",	 ".",	   "" };
static const char *const guarded[] = { "outside/canary", "here/.git/config", "here/.git/hooks/a" };

static char *take_path(struct input *in)
{
	struct buffer path = { 0 };

	for (unsigned count = 1 + take_u8(in) % 4; count--;)
		buffer_printf(&path, "%s%s", take_one_of(in, names), count ? "/" : "");
	buffer_append_u8(&path, '\0');
	return (char *)path.bytes;
}

/* Builds valid entries, and may then corrupt one byte. */
static void compose(struct input *in, struct buffer *archive)
{
	const struct archive_header root = { .type = ARCHIVE_DIR, .mode = 0755, .path_len = 1 };
	const uint64_t corrupt_at = take_number(in);
	const uint8_t flip = take_u8(in);

	buffer_append(archive, &root, sizeof(root));
	buffer_append_u8(archive, '.');
	while (in->len) {
		struct archive_header header = { .type = 1 + take_u8(in) % ARCHIVE_UNCHANGED };
		const bool is_link = header.type == ARCHIVE_SYMLINK ||
				     header.type == ARCHIVE_HARD_LINK;

		header.mode = 0700 | (take_u8(in) & 077);

		scoped_heap char *path = take_path(in);
		scoped_heap char *rest = is_link || header.type == ARCHIVE_FILE ? take_path(in) :
										  xstrdup("");
		header.path_len = strlen(path);
		header.target_len = is_link ? strlen(rest) : 0;
		header.size = is_link ? 0 : strlen(rest);
		buffer_append(archive, &header, sizeof(header));
		buffer_printf(archive, "%s%s", path, rest);
	}
	buffer_append(archive, &(struct archive_header){ .type = ARCHIVE_END }, sizeof(root));
	archive->bytes[corrupt_at % archive->len] ^= flip;
}

static size_t remove_all(int parent, const char *name)
{
	size_t count = 1;

	if (unlinkat(parent, name, 0) == 0)
		return count;
	fchmodat(parent, name, 0700, 0);

	scoped_listing *listing = listing_open(parent, name);
	for (const char *child; (child = listing_next(listing));)
		count += remove_all(listing_fd(listing), child);
	require_ok(unlinkat(parent, name, AT_REMOVEDIR));
	return count;
}

static void create_files(int top)
{
	static const char *const files[] = { "here/a", "here/dir/a", "here/.git/HEAD" };
	scoped_tree tree = TREE_INIT(top, -1, -1);
	struct archive_entry entry = { .header = { .type = ARCHIVE_FILE, .mode = 0700 } };

	for (size_t i = 0; i < ARRAY_SIZE(files) + ARRAY_SIZE(guarded); i++) {
		entry.path = i < ARRAY_SIZE(files) ? files[i] : guarded[i - ARRAY_SIZE(files)];
		require_ok(tree_put(&tree, &entry, -1));
	}
	require_ok(symlinkat("../outside", top, "here/out"));
}

static uint64_t stamp(int top, size_t guarded_count)
{
	uint64_t sum = 0;
	struct stat st;

	for (size_t i = 0; i < guarded_count; i++) {
		require_ok(fstatat(top, guarded[i], &st, AT_SYMLINK_NOFOLLOW));
		sum += archive_stamp(guarded[i], &st) + st.st_nlink;
	}
	return sum;
}

WRAP(int, store_open, const char *name, struct err *e)
{
	scoped_heap char *path = xasprintf("%s/store", scratch_dir());

	mkdir(path, 0700);
	return openat(AT_FDCWD, path, O_RDONLY);
}

/* The user has no settings. No name here can make a repository, so Git is asked nothing else. */
WRAP(int, git_read, const struct repository *repository, struct git_call call,
     struct buffer *output, struct err *e)
{
	return 0;
}

static void add_to_baseline(void *baseline, const char *path, const struct stat *st, uint64_t hash)
{
	const struct version version = { .type = version_type_of(st),
					 .mode = st->st_mode & ACCESSPERMS,
					 .hash = hash };

	file_set_synced(baseline_get(baseline, path), version, 0);
}

static void merge(int top, const char *root, int archive)
{
	scoped_heap char *store = xasprintf("%s/store", scratch_dir());
	scoped_fd here = openat(top, "here", O_RDONLY);
	scoped_fd sink = file_holding("", 0);
	scoped_baseline baseline = { 0 };
	scoped_blobs blobs = { .dir = -1 };
	scoped_changes changes = { 0 };
	scoped_merge merge = { .dir = here,
			       .archive = archive,
			       .root = root,
			       .excludes = "",
			       .sandbox_id = "s",
			       .baseline = &baseline,
			       .blobs = &blobs,
			       .changes = &changes,
			       .size_max = GiB };
	const struct pack_options pack = { .size_max = MiB,
					   .on_entry = add_to_baseline,
					   .context = &baseline };

	require(here >= 0);
	require_ok(archive_pack(here, ".", sink, &pack, &last_error));
	baseline_sort(&baseline);
	if (accepted(merge_open(&merge, &last_error)))
		(void)accepted(write_back(&merge, &last_error));
	require(faccessat(here, ".git/hooks/b", F_OK, AT_SYMLINK_NOFOLLOW) < 0);
	dir_remove(AT_FDCWD, store, 4);
}

void fuzz_one(struct input *in)
{
	const bool merges = take_u8(in) % 4;
	scoped_heap char *top_path = xasprintf("%s/top", scratch_dir());
	scoped_heap char *here = xasprintf("%s/here", top_path);
	scoped_buffer bytes = { 0 };

	require_ok(mkdir(top_path, 0700));

	scoped_fd top = openat(AT_FDCWD, top_path, O_RDONLY);
	require(top >= 0);
	compose(in, &bytes);
	create_files(top);

	scoped_fd archive = file_holding(bytes.bytes, bytes.len);
	const size_t guarded_count = merges ? ARRAY_SIZE(guarded) : 1;
	const uint64_t before = stamp(top, guarded_count);
	if (merges)
		merge(top, here, archive);
	else
		(void)accepted(archive_unpack(archive, here, ARCHIVE_ROOT,
					      &(struct unpack_options){ .uid = -1, .gid = -1 },
					      &last_error));
	require(stamp(top, guarded_count) == before);
	(void)remove_all(top, "here");
	require(remove_all(AT_FDCWD, top_path) == 3);
}

#define ENTRY(type, ...) ARCHIVE_##type - 1, 0, __VA_ARGS__

void write_seeds(void)
{
	for (uint8_t merges = 0; merges < 2; merges++) {
		SEED(merges, 0, 0, ENTRY(FILE, 0, A, 0, B), ENTRY(HARD_LINK, 0, B, 0, A),
		     ENTRY(DIR, 0, DIR_), ENTRY(UNCHANGED, 1, DIR_, A),
		     ENTRY(SYMLINK, 1, DIR_, B, 2, UP, UP, OUTSIDE));
		SEED(merges, 0, 0, ENTRY(DIR, 0, GIT), ENTRY(FILE, 1, GIT, CONFIG, 0, A),
		     ENTRY(DIR, 1, GIT, HOOKS), ENTRY(FILE, 2, GIT, HOOKS, B, 0, A));
		SEED(merges, 0, 0, ENTRY(DIR, 0, OUT), ENTRY(FILE, 1, OUT, CANARY, 0, A),
		     ENTRY(FILE, 0, DIR_, 0, A), ENTRY(DIR, 0, A));
	}
}
