#include "tests/fuzz/files/host.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "proto/archive/index.h"
#include "proto/guard_rules.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/fuzz.h"

#define BIG_SIZE (40 * KiB)
#define CONFIG "[remote \"origin\"]\nurl = https://user:" HIDDEN_TEXT "@host.invalid\n"

static const char *const paths[PATHS] = { "file",     "dir",	 "new",	    "other",
					  "dir/file", "dir/dir", "dir/new", "bare" };

/* A folder has no content. */
static const struct sample {
	const char *path, *content;
	bool is_hidden;
} samples[] = {
	{ "0" },
	{ "0/file", "text" },
	{ "0/dir" },
	{ "0/dir/file", "text" },
	{ "0/.env", HIDDEN_TEXT, true },
	{ "0/key.pem", GUARD_KEY_MARKER HIDDEN_TEXT, true },
	{ "0/certificate.pem", "text" },
	{ "0/tracked.key", "text" },
	{ "0/.aws" },
	{ "0/.aws/file", HIDDEN_TEXT, true },
	{ "0/private", HIDDEN_TEXT, true },
	{ "0/token", SECRET_TEXT },
	{ "0/sub" },
	{ "0/sub/a.log", HIDDEN_TEXT, true },
	{ "0/.git" },
	{ "0/.git/HEAD", "text" },
	{ "0/.git/config", CONFIG },
	{ "0/.git/hooks" },
	{ "0/.git/hooks/pre-commit", "text" },
	{ "0/bare" },
	{ "0/bare/HEAD", "text" },
	{ "0/bare/config", CONFIG },
	{ "0/.envrc", HIDDEN_TEXT, true },
	{ "0/.vscode" },
	{ "0/.vscode/tasks.json", "text" },
	{ "1" },
	{ "1/file", "text" },
	{ "1/dir" },
	{ "1/.env", HIDDEN_TEXT, true },
	{ "2", "text" },
	{ "3" },
};

static char *sources_path, *outside_path;
static int locked_file = -1;

const char *host_sources(void)
{
	return sources_path;
}

const char *host_outside(void)
{
	return outside_path;
}

/* The host follows no link either, or it would change the canaries itself. */
static int open_path(const char *path, int flags)
{
	scoped_fd sources = open(sources_path, O_PATH);
	const struct open_how how = { .flags = flags | (flags & O_PATH ? 0 : O_NONBLOCK),
				      .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, sources, path, &how, sizeof(how));
}

int host_open_source(unsigned mount, int flags)
{
	scoped_heap char *path = xasprintf("%s/%u", sources_path, mount);

	return open(path, flags);
}

/* A name in its folder, which is -1 if there is none. */
struct spot {
	int dir;
	const char *name;
};

static void spot_close(struct spot *spot)
{
	fd_drop(&spot->dir);
}
#define scoped_spot scoped(spot_close) struct spot

static struct spot spot_open(unsigned mount, const char *path)
{
	static const char file_name[] = { '0' + ONE_FILE, '\0' };
	scoped_heap char *parent = path_parent(path);
	scoped_heap char *dir = xasprintf("%u/%s", mount, parent);

	if (mount == ONE_FILE)
		return (struct spot){ .dir = open_path(".", O_PATH), .name = file_name };
	return (struct spot){ .dir = open_path(dir, O_PATH), .name = path_last_name(path) };
}

static void append(int dir, const char *name, const char *text, bool is_hidden)
{
	const struct timespec times[] = { { .tv_sec = HIDDEN_MTIME }, { .tv_sec = HIDDEN_MTIME } };
	scoped_fd fd = openat(dir, name, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK,
			      0644);

	if (fd >= 0 && write_all(fd, text, strlen(text)) == 0 && is_hidden)
		futimens(fd, times);
}

/* As an editor saves a file. The draft is in no mount. */
static void replace(const struct spot *spot, const char *text, bool is_hidden)
{
	scoped_fd sources = open_path(".", O_PATH);

	append(sources, "draft", text, is_hidden);
	if (renameat(sources, "draft", spot->dir, spot->name) < 0)
		unlinkat(sources, "draft", 0);
}

static void make_outside(void)
{
	sources_path = xasprintf("%s/1/2/3/4/sources", scratch_dir());
	outside_path = xasprintf("%s/1/2/3/4/outside", scratch_dir());
	require_ok(make_dirs(sources_path, 0700));
	require_ok(make_dirs(outside_path, 0700));

	/* The server's descriptors are known by their real paths. */
	scoped_heap char *given = sources_path;
	sources_path = path_real(given, true);

	scoped_fd outside = open(outside_path, O_PATH);
	require_ok(outside);
	require_ok(mkdirat(outside, "dir", 0755));
	append(outside, "canary", OUTSIDE_TEXT, true);
	append(outside, "file", OUTSIDE_TEXT, true);
	append(outside, "dir/file", OUTSIDE_TEXT, true);
}

void host_begin(void)
{
	if (!sources_path)
		make_outside();

	scoped_fd sources = open_path(".", O_PATH);
	for (const struct sample *at = samples; at < samples + ARRAY_SIZE(samples); at++) {
		if (at->content)
			append(sources, at->path, at->content, at->is_hidden);
		else
			require_ok(mkdirat(sources, at->path, 0755));
	}
	require_ok(symlinkat(outside_path, sources, "0/out"));
	require_ok(mknodat(sources, "0/setuid", S_IFREG | S_ISUID | 0700, 0));

	scoped_fd big = openat(sources, "0/big", O_WRONLY | O_CREAT, 0644);
	require_ok(ftruncate(big, BIG_SIZE));
}

void host_end(void)
{
	scoped_listing *listing = listing_open(AT_FDCWD, sources_path);

	fd_drop(&locked_file);
	for (const char *name; (name = listing_next(listing));)
		dir_remove_deep(listing_fd(listing), name);
}

void host_swap(unsigned mount, const char *path)
{
	scoped_spot spot = spot_open(mount, path);

	if (mount == ONE_FILE)
		return;
	(void)!symlinkat(outside_path, spot.dir, "swapped");
	(void)renameat2(spot.dir, spot.name, spot.dir, "swapped", RENAME_EXCHANGE);
}

void host_change_config(const char *path, bool removes)
{
	scoped_spot spot = spot_open(LIVE, path);

	if (removes)
		unlinkat(spot.dir, spot.name, 0);
	else
		replace(&spot, CONFIG, false);
}

/*
 * The guest could read a file by another name that it has given it, so such a file is replaced. One
 * that is written in place stays writable if the guest has it open.
 */
static void write_secret(uint8_t choice)
{
	static const struct sample secrets[SECRETS] = {
		[S_ENV] = { "dir/.env", HIDDEN_TEXT, true },
		[S_TOKEN] = { "file", SECRET_TEXT },
		[S_CONFIG] = { ".git/config", CONFIG },
	};
	const struct sample *secret = &secrets[choice % SECRETS];
	scoped_spot spot = spot_open(LIVE, secret->path);
	struct stat st;

	if (fstatat(spot.dir, spot.name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_nlink == 1 &&
	    choice / SECRETS % 2 == 0)
		append(spot.dir, spot.name, secret->content, false);
	else
		replace(&spot, secret->content, secret->is_hidden);
}

/* Moves it away, or back, or puts an empty folder in its place. */
static void move_source(unsigned mount, bool makes_another)
{
	scoped_heap char *path = xasprintf("%s/%u", sources_path, mount);
	scoped_heap char *away = xasprintf("%s.away", path);

	if (renameat2(AT_FDCWD, path, AT_FDCWD, away, RENAME_NOREPLACE) < 0)
		(void)renameat2(AT_FDCWD, away, AT_FDCWD, path, RENAME_NOREPLACE);
	else if (makes_another && mount != ONE_FILE)
		mkdir(path, 0755);
}

static void toggle_lock(const struct spot *spot)
{
	if (locked_file >= 0) {
		fd_drop(&locked_file);
		return;
	}
	locked_file = openat(spot->dir, spot->name, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
	flock(locked_file, LOCK_EX | LOCK_NB);
	fcntl(locked_file, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK });
}

static void change_in_folder(uint8_t action, unsigned mount, const struct spot *spot, uint8_t more)
{
	scoped_spot to = spot_open(mount, paths[more % PATHS]);

	if (action == HOST_MKDIR)
		mkdirat(spot->dir, spot->name, 0755);
	else if (action == HOST_RENAME)
		(void)renameat(spot->dir, spot->name, to.dir, to.name);
	else if (action == HOST_LINK)
		(void)!linkat(spot->dir, spot->name, to.dir, to.name, 0);
}

/* Only servers change a volume. */
void host_act(struct input *in)
{
	const uint8_t action = take_u8(in) % HOST_STEPS, mount = take_u8(in) % VOLUME;
	const char *path = take_one_of(in, paths);
	const uint8_t more = take_u8(in);
	scoped_spot spot = spot_open(mount, path);

	if (action == HOST_WRITE) {
		append(spot.dir, spot.name, "more", false);
	} else if (action == HOST_REPLACE) {
		replace(&spot, "another", false);
	} else if (action == HOST_REMOVE) {
		dir_remove_deep(spot.dir, spot.name);
	} else if (action == HOST_CHMOD) {
		fchmodat(spot.dir, spot.name, 0700 | more, AT_SYMLINK_NOFOLLOW);
	} else if (action == HOST_SWAP) {
		host_swap(mount, path);
	} else if (action == HOST_LOCK) {
		toggle_lock(&spot);
	} else if (action == HOST_WRITE_SECRET) {
		write_secret(more);
	} else if (action == HOST_MOVE_SOURCE) {
		move_source(mount, more % 2);
	} else if (mount != ONE_FILE) {
		change_in_folder(action, mount, &spot, more);
	}
}
