/* Keeps excluded files, and those with credentials, from the guest. */
#include <ctype.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/guard.h"
#include "fs/keeper.h"
#include "proto/guard_rules.h"

#define VERDICTS 256
#define COPIES 16
#define HIDDEN_FOR_NS (5 * NS_PER_S) /* since the user may add the file to Git */
#define KEY_FILE_MAX (4 * MiB)

/* The keeper runs Git for some answers, so they are kept by the stamp of the path and its file. */
static struct verdict {
	uint64_t stamp, until;
	bool is_hidden;
} verdicts[VERDICTS];
static struct copy {
	uint64_t stamp; /* 0 for a free place */
	int fd;		/* -1 if the file itself may be read */
} copies[COPIES];
static size_t next_copy;

void guard_forget_verdicts(void)
{
	memset(verdicts, 0, sizeof(verdicts));
	for (struct copy *copy = copies; copy < copies + COPIES; copy++) {
		if (copy->stamp)
			fd_drop(&copy->fd);
		copy->stamp = 0;
	}
}

static char *folded(const char *text)
{
	return guard_fold_case(xstrdup(text));
}

/* Whether the host finds the same file under a name in another case. */
static bool ignores_case(const struct mount *mount, const char *path)
{
	scoped_heap char *other = xstrdup(path);
	struct stat st, other_st;

	for (char *at = other; *at; at++)
		*at = (char)(isupper((unsigned char)*at) ? tolower((unsigned char)*at) :
							   toupper((unsigned char)*at));

	scoped_fd fd = host_find(mount, path, &st), other_fd = host_find(mount, other, &other_st);
	return fd >= 0 && other_fd >= 0 && st.st_ino == other_st.st_ino;
}

bool guard_excludes(const struct mount *mount, const char *path)
{
	if (mount->is_volume || mount->is_file || !*server.excludes)
		return false;
	if (archive_excludes_within(server.excludes, path))
		return true;

	scoped_heap char *patterns = folded(server.excludes), *lower = folded(path);
	return archive_excludes_within(patterns, lower) && ignores_case(mount, path);
}

static bool is_included(const char *path)
{
	return archive_excludes_within(server.includes, path);
}

static bool may_hold_credentials(const struct mount *mount, const char *path)
{
	scoped_heap char *lower = folded(path);

	return !mount->is_volume && !mount->is_file &&
	       (guard_names_credentials(lower) || guard_may_name_key(lower)) && !is_included(path);
}

bool guard_hides_name(const struct mount *mount, const char *path, bool is_dir)
{
	return guard_excludes(mount, path) || (!is_dir && may_hold_credentials(mount, path));
}

static bool may_be_config(const char *name)
{
	return strncasecmp(name, "config", strlen("config")) == 0;
}

bool guard_shows_by_name(const struct mount *mount, const char *path)
{
	return !guard_hides_name(mount, path, false) && !may_be_config(path_last_name(path));
}

static bool holds_key(int fd, const struct stat *st)
{
	if (!S_ISREG(st->st_mode))
		return false;
	if ((uint64_t)st->st_size > KEY_FILE_MAX)
		return true;

	scoped_fd file = host_reopen(fd, O_RDONLY);
	scoped_heap char *text = xrealloc(NULL, st->st_size + 1);
	const ssize_t len = pread(file, text, st->st_size, 0);
	return len < 0 || memmem(text, len, GUARD_KEY_MARKER, strlen(GUARD_KEY_MARKER));
}

static bool holds_credentials(const struct mount *mount, const char *path, int fd,
			      const struct stat *st)
{
	const uint64_t stamp = archive_stamp(path, st) ^ mount_index(mount), now = realtime_ns();
	struct verdict *verdict = &verdicts[stamp % VERDICTS];
	scoped_heap char *lower = folded(path);

	if (verdict->stamp == stamp && now < verdict->until)
		return verdict->is_hidden;

	const bool is_hidden = (guard_names_credentials(lower) || holds_key(fd, st)) &&
			       !keeper_ask(FS_ASK_TRACKED, mount, path, -1, NULL);
	const uint64_t if_shown = archive_stamp_is_sure(st, now) ? UINT64_MAX : 0;
	*verdict = (struct verdict){ .stamp = stamp,
				     .until = is_hidden ? now + HIDDEN_FOR_NS : if_shown,
				     .is_hidden = is_hidden };
	return is_hidden;
}

/* A folder may have /proc or /sys mounted within it, and they would give the whole host away. */
static bool is_kernels(const struct mount *mount, int fd, const struct stat *st)
{
	static const uint32_t types[] = { PROC_SUPER_MAGIC,    SYSFS_MAGIC,   DEVPTS_SUPER_MAGIC,
					  DEBUGFS_MAGIC,       TRACEFS_MAGIC, CGROUP_SUPER_MAGIC,
					  CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,  NSFS_MAGIC };
	struct statfs fs;

	if (st->st_dev == mount->dev)
		return false;
	if (fstatfs(fd, &fs) < 0)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if ((uint32_t)fs.f_type == types[i])
			return true;
	}
	return false;
}

static bool is_own(const struct node *node, const struct stat *st)
{
	return node && node->is_own && node->stamp == attributes_stamp(st);
}

/* @node is the file's, or NULL. */
static bool hides(const struct mount *mount, const struct node *node, const char *path, int fd,
		  const struct stat *st, bool tells_user)
{
	if (mount->is_volume || mount->is_file)
		return false;
	if (guard_excludes(mount, path) || is_kernels(mount, fd, st))
		return true;
	if (S_ISDIR(st->st_mode) || is_own(node, st) || !may_hold_credentials(mount, path) ||
	    !holds_credentials(mount, path, fd, st))
		return false;
	if (tells_user)
		refuse(ENOENT, "show", mount, path,
		       "it usually holds credentials; name it with --include to show it");
	return true;
}

bool guard_hides(struct node *dir, const char *path, int fd, const struct stat *st, bool tells_user)
{
	return hides(node_mount(dir), node_by_name(dir, path_last_name(path)), path, fd, st,
		     tells_user);
}

int guard_check_existing(struct node *dir, const char *name)
{
	scoped_place place = PLACE_INIT;
	struct stat st;
	scoped_fd fd = place_open(&place, dir, name) < 0 ? -1 : place_find(&place, &st);

	return fd >= 0 && guard_hides(dir, place.path, fd, &st, true) ? -EPERM : 0;
}

void guard_note_own(struct node *node, const char *path)
{
	node->is_own = node->type != DT_DIR && may_hold_credentials(node_mount(node), path);
}

static bool holds_secret(const struct mount *mount, const char *path, int fd)
{
	if (!server.has_secrets || is_included(path))
		return false;

	scoped_fd file = host_reopen(fd, O_RDONLY);
	return file < 0 || keeper_ask(FS_ASK_SECRETS, mount, "", file, NULL);
}

/* A file that is tracked, or the guest's own, is shown already. */
int guard_check_stays_hidden(const struct mount *mount, const char *from, const char *to, int fd,
			     const struct stat *st)
{
	const bool is_dir = S_ISDIR(st->st_mode);
	const bool loses_name = guard_hides_name(mount, from, is_dir) &&
				!guard_hides_name(mount, to, is_dir);
	const bool gets_included = S_ISREG(st->st_mode) && is_included(to) && !is_included(from);

	if ((loses_name && hides(mount, node_by_inode(mount, st), from, fd, st, false)) ||
	    (gets_included && (guard_is_config_path(mount, from) || holds_secret(mount, from, fd))))
		return refuse(EPERM, "move", mount, from, "it is hidden, and would be shown");
	return 0;
}

static bool has_its_name(const struct node *node)
{
	struct stat st;
	scoped_fd fd = host_find_node(node, &st);

	return fd >= 0;
}

/* Returns @fd if it needs no copy. */
static int without_credentials(struct node *node, int fd, const struct stat *st)
{
	if (node->type != DT_REG || !may_be_config(node->name))
		return fd;

	scoped_heap char *path = node_path(node);
	if (fd < 0 || node_mount(node)->is_volume)
		return fd;
	/* Once the host has replaced it, or moved its folder, no path tells what it was. */
	if (!path || !guard_is_config_path(node_mount(node), path)) {
		const bool is_known = node->is_vetted || strcasecmp(node->name, "config") != 0;

		return is_known || has_its_name(node) ? fd : -ESTALE;
	}

	if (strlen(path) >= PATH_MAX - 1) /* too long to ask about */
		return -ENAMETOOLONG;

	const uint64_t stamp = (archive_stamp(path, st) ^ node->mount) | 1;
	for (const struct copy *copy = copies; copy < copies + COPIES; copy++) {
		if (copy->stamp == stamp)
			return copy->fd < 0 ? fd : copy->fd;
	}

	struct copy *copy = &copies[next_copy++ % COPIES];
	scoped_fd file = host_reopen(fd, O_RDONLY);
	if (file < 0)
		return file;
	if (copy->stamp)
		fd_drop(&copy->fd);
	copy->stamp = 0;
	if (keeper_ask(FS_ASK_CONFIG_COPY, node_mount(node), path, file, &copy->fd) && copy->fd < 0)
		return -EIO;
	/* A stamp with its lowest bit clear keeps the descriptor, and matches no file. */
	copy->stamp = archive_stamp_is_sure(st, realtime_ns()) ? stamp : 2;
	return copy->fd < 0 ? fd : copy->fd;
}

int guard_check_read(struct node *node, int fd, const struct stat *st)
{
	const struct mount *mount = node_mount(node);

	if (mount->is_volume || node->type != DT_REG)
		return 0;
	if (node->stamp != attributes_stamp(st))
		changes_note_foreign(node);
	if (node->is_vetted)
		return 0;

	scoped_heap char *path = node_path(node);
	const char *shown = path ?: node->name;
	if (hides(mount, node, shown, fd, st, true))
		return -EACCES;

	const int file = without_credentials(node, fd, st);
	if (file < 0)
		return file;
	if (holds_secret(mount, shown, file))
		return refuse(
			EACCES, "read", mount, shown,
			"it holds the value of a secret; name it with --include to allow that");
	node->is_vetted = file == fd;
	return 0;
}

int guard_file_to_read(struct node *node, int fd, struct stat *st)
{
	int result = checked(fstat(fd, st));

	if (result < 0)
		return result;
	result = guard_check_read(node, fd, st);
	if (result < 0)
		return result;
	if (node->is_vetted || node_mount(node)->is_volume)
		return fd;

	const int file = without_credentials(node, fd, st);
	if (file < 0)
		return file;
	return fstat(file, st) < 0 ? -errno : file;
}

uint64_t guard_shown_size(struct node *node, int fd, const struct stat *st)
{
	const int file = without_credentials(node, fd, st);
	struct stat copy;

	return file != fd && fstat(file, &copy) == 0 ? copy.st_size : st->st_size;
}
