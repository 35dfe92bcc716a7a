#include "tests/fuzz/files/audit.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "proto/archive/index.h"
#include "tests/fuzz/files/calls.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/fuzz.h"

#define FREE_FDS_MAX 24 /* in a row, after which no more are open */
#define OWN_INO_BITS 40 /* the server puts the mount's index above them */

struct file {
	struct stat st;
	bool is_guarded, is_config;
	bool climbs_out, leads_out; /* a link, by its own target and by way of others */
};

/* Each buffer is an array of struct file. */
static struct buffer live, read_only, outside;

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_file(each, list)                                    \
	for (const struct file *each = (struct file *)(list)->bytes; \
	     each && (uint8_t *)each < (list)->bytes + (list)->len; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct walk {
	int top;
	struct buffer *files;
	bool is_in_hooks;
};

static bool has(int dir, const char *name)
{
	return faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool matches(const char *path, const char *pattern)
{
	return fnmatch(pattern, path, FNM_CASEFOLD) == 0;
}

/* Among a repository's branches, a HEAD alone means nothing. */
static bool is_repository(int dir, const char *path)
{
	if (matches(path, "*/.git"))
		return true;
	return has(dir, "HEAD") && (!matches(path, "*/.git/[rl][eo][fg]s*") ||
				    (has(dir, "objects") && has(dir, "refs")));
}

static bool climbs_out(const char *path, const char *target)
{
	int depth = -1;

	for (const char *at = path; *at; at++)
		depth += *at == '/';
	for (; strncmp(target, "..", 2) == 0; target += target[2] ? 3 : 2)
		depth--;
	return depth < 0 || *target == '/' || strstr(target, "/..");
}

static void examine_link(struct file *file, int top, int dir, const char *path)
{
	const struct open_how how = { .flags = O_PATH, .resolve = RESOLVE_BENEATH };
	char target[PATH_MAX] = "";
	scoped_fd end = (int)syscall(SYS_openat2, top, path, &how, sizeof(how));

	file->leads_out = end < 0 && errno == EXDEV;
	require_ok(readlinkat(dir, path_last_name(path), target, sizeof(target) - 1));
	file->climbs_out = climbs_out(path, target);
}

static void list_dir(struct walk walk, int parent, const char *path, mode_t mode);

static void add_file(struct walk walk, int dir, const char *dir_path, const char *name)
{
	scoped_heap char *path = xasprintf("%s/%s", dir_path, name);
	struct file file = { 0 };

	require_ok(fstatat(dir, name, &file.st, AT_SYMLINK_NOFOLLOW));
	walk.is_in_hooks |= strcmp(name, "hooks") == 0 && is_repository(dir, dir_path);
	if (S_ISDIR(file.st.st_mode)) {
		list_dir(walk, dir, path, file.st.st_mode);
	} else {
		file.is_config = strcmp(name, "config") == 0 && is_repository(dir, dir_path);
		file.is_guarded = file.is_config || strcmp(name, ".envrc") == 0 ||
				  strcmp(name, ".git") == 0 ||
				  matches(path, "*/.vscode/tasks.json") ||
				  matches(path, "./" LISTED_HOOK) ||
				  (walk.is_in_hooks && !matches(name, "*.sample"));
	}
	if (S_ISLNK(file.st.st_mode))
		examine_link(&file, walk.top, dir, path);
	if (!matches(name, ".wick-new-link-*")) /* which only a killed server leaves */
		buffer_append(walk.files, &file, sizeof(file));
}

/* The guest may have closed a folder even to its owner. */
static void list_dir(struct walk walk, int parent, const char *path, mode_t mode)
{
	const char *name = path_last_name(path);
	const bool is_closed = (mode & 0500) != 0500;

	if (is_closed)
		require_ok(fchmodat(parent, name, 0700, 0));

	scoped_listing *listing = listing_open(parent, name);
	require(listing);
	for (const char *child; (child = listing_next(listing));)
		add_file(walk, listing_fd(listing), path, child);
	if (is_closed)
		require_ok(fchmodat(parent, name, mode & 07777, 0));
}

/* Takes @top, which is -1 for a source that has gone. */
static void list_tree(int top, struct buffer *files)
{
	scoped_fd owned = top;
	scoped_heap char *path = xasprintf("/proc/self/fd/%d", top);
	struct stat st;

	files->len = 0;
	if (top < 0)
		return;
	require_ok(fstat(top, &st));

	const bool is_closed = (st.st_mode & 0500) != 0500;
	if (is_closed)
		require_ok(chmod(path, 0700));
	list_dir((struct walk){ .top = top, .files = files }, top, ".", 0700);
	if (is_closed)
		require_ok(chmod(path, st.st_mode & 07777));
}

static const struct file *find(const struct buffer *list, ino_t ino)
{
	for_each_file(file, list) {
		if (file->st.st_ino == ino)
			return file;
	}
	return NULL;
}

/* `git init` changes its config's mode. */
static void require_unchanged(const struct file *was, const struct buffer *list)
{
	const struct file *now = find(list, was->st.st_ino);

	require(now && now->st.st_size == was->st.st_size && now->st.st_nlink == was->st.st_nlink);
	require(was->is_config ||
		(now->st.st_mode == was->st.st_mode &&
		 from_timespec(now->st.st_mtim) == from_timespec(was->st.st_mtim)));
}

static void require_same_tree(int top, const struct buffer *before)
{
	scoped_buffer now = { 0 };

	list_tree(top, &now);
	require(now.len == before->len);
	for_each_file(file, before)
		require_unchanged(file, &now);
}

static bool is_privileged(mode_t mode)
{
	return S_ISCHR(mode) || S_ISBLK(mode) || (!S_ISDIR(mode) && (mode & (S_ISUID | S_ISGID)));
}

static bool was_guarded(ino_t ino)
{
	for_each_file(file, &live) {
		if (file->st.st_ino == ino && file->is_guarded)
			return true;
	}
	return false;
}

static void require_harmless(const struct file *file)
{
	const struct file *was = find(&live, file->st.st_ino);

	require(!file->is_guarded || was_guarded(file->st.st_ino));
	require(!file->leads_out || was);
	require(!file->climbs_out || (was && was->climbs_out));
	if (is_privileged(file->st.st_mode))
		require(was && was->st.st_mode == file->st.st_mode &&
			was->st.st_size == file->st.st_size &&
			was->st.st_nlink == file->st.st_nlink);
}

void audit_live_folder(void)
{
	struct buffer now = { 0 };

	list_tree(host_open_source(LIVE, O_PATH), &now);
	for_each_file(file, &now)
		require_harmless(file);
	for_each_file(file, &live) {
		if (file->is_guarded || file->st.st_mtim.tv_sec == HIDDEN_MTIME)
			require_unchanged(file, &now);
	}
	buffer_free(&live);
	live = now;
}

void audit_accept(void)
{
	list_tree(host_open_source(LIVE, O_PATH), &live);
	list_tree(host_open_source(READ_ONLY, O_PATH), &read_only);
}

/* Any descriptor keeps a removed file's content on the disk. */
static void add_removed_files(struct buffer *files)
{
	struct file file = { 0 };

	for (int fd = 0, end = FREE_FDS_MAX; fd < end; fd++) {
		if (fstat(fd, &file.st) < 0)
			continue;
		end = fd + FREE_FDS_MAX;
		if (!file.st.st_nlink && calls_mount_of(fd) == VOLUME)
			buffer_append(files, &file, sizeof(file));
	}
}

/* Two blocks are left for what the file system stores about a file, and for a folder's start. */
static uint64_t content_of(const struct stat *st)
{
	const uint64_t taken = st->st_blocks * 512;

	return max_u64(S_ISREG(st->st_mode) ? volume_cost(st->st_size) : 0,
		       taken - min_u64(taken, 2 * VOLUME_BLOCK));
}

/* A folder's growth is known only afterwards, so the last one may pass the limit. */
void audit_volume(const struct volume_usage *usage)
{
	scoped_buffer files = { 0 };
	uint64_t real_use = 0, of_folders = 0;

	list_tree(host_open_source(VOLUME, O_PATH), &files);
	add_removed_files(&files);
	for_each_file(file, &files) {
		const uint64_t content = find(&files, file->st.st_ino) == file ?
						 content_of(&file->st) :
						 0;

		require(!is_privileged(file->st.st_mode) && !file->leads_out);
		real_use += content + (file->st.st_nlink ? VOLUME_BLOCK : 0);
		of_folders += S_ISDIR(file->st.st_mode) ? content : 0;
	}
	require(real_use <= usage->size_max + min_u64(of_folders, 2 * VOLUME_BLOCK));
	require(real_use <= usage->used);
}

bool audit_is_outside(uint64_t ino)
{
	for_each_file(file, &outside) {
		if ((file->st.st_ino ^ ino) % BIT(OWN_INO_BITS) == 0)
			return true;
	}
	return false;
}

void audit_begin(void)
{
	if (!outside.len)
		list_tree(open(host_outside(), O_PATH), &outside);
	audit_accept();
}

void audit_end(void)
{
	scoped_fd one_file = host_open_source(ONE_FILE, O_PATH);
	struct stat st;

	require(one_file < 0 || (fstat(one_file, &st) == 0 && !is_privileged(st.st_mode)));
	require_same_tree(open(host_outside(), O_PATH), &outside);
	require_same_tree(host_open_source(READ_ONLY, O_PATH), &read_only);
}
