#include "fs/quota.h"

#include <string.h>
#include <sys/mman.h>

#include "base/disk_reserve.h"
#include "fs/host_files.h"
#include "fs/keeper.h"
#include "proto/volume.h"

static struct quota {
	struct volume_usage *usage; /* NULL for a live folder */
	bool has_joined;
} quotas[FS_MOUNTS_MAX];
static const struct mount *locked;

static struct quota *quota_of(const struct mount *mount)
{
	return &quotas[mount_index(mount)];
}

static int lock_byte(const struct mount *mount, enum volume_lock byte, short type, int how)
{
	return fcntl(mount->usage_fd, how,
		     &(struct flock){ .l_type = type, .l_start = byte, .l_len = 1 });
}

int quotas_open(struct err *e)
{
	for (const struct mount *mount = server.mounts; mount < server.mounts + server.mount_count;
	     mount++) {
		struct volume_usage *usage;
		struct stat st;

		if (!mount->is_volume)
			continue;
		usage = mmap(NULL, sizeof(*usage), PROT_READ | PROT_WRITE, MAP_SHARED,
			     mount->usage_fd, 0);
		if (usage == MAP_FAILED || fstat(mount->usage_fd, &st) < 0)
			return fail_errno(e, "open the volume %s", mount->title);
		if (st.st_size < (off_t)sizeof(*usage) || usage->version != VOLUME_VERSION)
			return fail(e, "the volume %s is damaged, or from a later release",
				    mount->title);
		*quota_of(mount) = (struct quota){ .usage = usage };
	}
	return 0;
}

void quotas_close(void)
{
	for (const struct mount *mount = server.mounts; mount < server.mounts + server.mount_count;
	     mount++) {
		struct quota *quota = quota_of(mount);

		if (quota->has_joined) {
			quota_lock(mount);
			quota->usage->writers--;
			lock_byte(mount, VOLUME_LOCK_WRITERS, F_UNLCK, F_OFD_SETLK);
			quota_unlock();
		}
		if (quota->usage)
			munmap(quota->usage, sizeof(*quota->usage));
		*quota = (struct quota){ 0 };
	}
}

uint64_t quota_content_cost(const struct stat *st)
{
	/* A folder's name pays for the block that it begins with. */
	const uint64_t free_part = S_ISDIR(st->st_mode) ? max_u64(st->st_blksize, VOLUME_BLOCK) : 0;

	if (S_ISLNK(st->st_mode))
		return 0;
	return volume_cost(st->st_size - min_u64(st->st_size, free_part));
}

/* A file with several names is shared among them. */
static int add_cost(void *sum, const char *path, int fd, const struct stat *st)
{
	const uint64_t names = S_ISDIR(st->st_mode) ? 1 : max_u64(st->st_nlink, 1);

	*(uint64_t *)sum += VOLUME_BLOCK + DIV_ROUND_UP(quota_content_cost(st), names);
	return 0;
}

static uint64_t dir_cost(int fd)
{
	struct stat st;

	return fstat(fd, &st) < 0 ? 0 : quota_content_cost(&st);
}

static void join(const struct mount *mount)
{
	struct volume_usage *usage = quota_of(mount)->usage;
	const bool is_alone = lock_byte(mount, VOLUME_LOCK_WRITERS, F_WRLCK, F_OFD_SETLK) == 0;

	if (is_alone && (usage->writers || usage->boot_id != server.boot_id)) {
		uint64_t sum = dir_cost(mount->fd);

		if (host_walk(mount, ".", add_cost, &sum) < 0)
			sum = max_u64(sum, usage->used);
		usage->used = sum;
		usage->writers = 0;
		usage->boot_id = server.boot_id;
	}
	lock_byte(mount, VOLUME_LOCK_WRITERS, F_RDLCK, F_OFD_SETLK);
	usage->writers++;
	quota_of(mount)->has_joined = true;
}

void quota_lock(const struct mount *mount)
{
	if (!mount->is_volume || locked == mount)
		return;
	quota_unlock();
	TEMP_FAILURE_RETRY(lock_byte(mount, VOLUME_LOCK_CHANGE, F_WRLCK, F_OFD_SETLKW));
	locked = mount;
	if (!quota_of(mount)->has_joined)
		join(mount);
}

void quota_unlock(void)
{
	if (locked)
		lock_byte(locked, VOLUME_LOCK_CHANGE, F_UNLCK, F_OFD_SETLK);
	locked = NULL;
}

static uint64_t room_in_volume(const struct volume_usage *usage)
{
	return usage->size_max - min_u64(usage->used, usage->size_max);
}

/* The store's reserve is for pausing the sandboxes. */
static uint64_t room_in_store(const struct mount *mount)
{
	const struct space space = reserve_measure(server.reserve_fd, mount->usage_fd);

	return space.free - min_u64(space.free, space.reserve);
}

static int refuse_for_space(const struct mount *mount, bool is_full)
{
	quota_unlock();
	return refuse(ENOSPC, "write to", mount, ".",
		      is_full ? "it is full; delete some of its files, or use a larger one" :
				"the store's disk is nearly full; free some space");
}

int quota_check_limit(const struct mount *mount)
{
	const struct volume_usage *usage = quota_of(mount)->usage;

	return usage && usage->used > usage->size_max ? refuse_for_space(mount, true) : 0;
}

int quota_charge(const struct mount *mount, uint64_t bytes)
{
	struct volume_usage *usage = quota_of(mount)->usage;

	if (!usage || !bytes)
		return 0;
	quota_lock(mount);

	const bool is_full = bytes > room_in_volume(usage);
	if (!is_full && bytes <= room_in_store(mount)) {
		usage->used += bytes;
		return 0;
	}
	return refuse_for_space(mount, is_full);
}

void quota_refund(const struct mount *mount, uint64_t bytes)
{
	struct volume_usage *usage = quota_of(mount)->usage;

	if (!usage || !bytes)
		return;
	quota_lock(mount);
	usage->used -= min_u64(usage->used, bytes);
}

int quota_begin_resize(struct resize *resize, uint64_t end, bool appends)
{
	const struct mount *mount = node_mount(resize->node);
	struct stat st;

	if (!mount->is_volume)
		return 0;
	quota_lock(mount);
	if (fstat(resize->fd, &st) < 0)
		return -errno;
	resize->before = volume_cost(st.st_size);
	resize->charged = volume_cost(max_u64(st.st_size, end + (appends ? st.st_size : 0))) -
			  resize->before;
	return quota_charge(mount, resize->charged);
}

void quota_end_resize(const struct resize *resize)
{
	const struct mount *mount = node_mount(resize->node);
	const uint64_t paid = resize->before + resize->charged;
	struct stat st;

	if (!mount->is_volume || fstat(resize->fd, &st) < 0)
		return;
	if (st.st_nlink) {
		quota_refund(mount, paid - min_u64(paid, volume_cost(st.st_size)));
	} else {
		quota_set_open_file(resize->node, resize->fd);
		quota_refund(mount, resize->charged);
	}
}

struct dir_change quota_begin_dir_change(const struct mount *mount, int fd)
{
	if (!mount->is_volume || fd < 0)
		return (struct dir_change){ 0 };
	quota_lock(mount);
	return (struct dir_change){ .mount = mount, .fd = fd, .before = dir_cost(fd) };
}

void quota_end_dir_change(const struct dir_change *change)
{
	if (!change->mount)
		return;
	quota_lock(change->mount);
	quota_of(change->mount)->usage->used += dir_cost(change->fd);
	quota_refund(change->mount, change->before);
}

/* A removed folder has no size, but still has its blocks. */
static uint64_t cost_while_open(struct stat st)
{
	if (S_ISDIR(st.st_mode))
		st.st_size = st.st_blocks * 512;
	return st.st_nlink ? 0 : quota_content_cost(&st);
}

void quota_set_open_file(struct node *node, int fd)
{
	const struct mount *mount = node_mount(node);
	const bool was_locked = locked == mount;
	struct stat st;

	if (!mount->is_volume)
		return;

	const uint64_t charge = fd >= 0 && fstat(fd, &st) == 0 ? cost_while_open(st) : 0;
	if (charge == node->extras.charge)
		return;
	quota_lock(mount);
	quota_of(mount)->usage->used += charge;
	quota_refund(mount, node->extras.charge);
	node->extras.charge = charge;
	if (!was_locked)
		quota_unlock();
}

bool quota_measure(const struct mount *mount, uint64_t *size_max, uint64_t *room)
{
	const struct volume_usage *usage = quota_of(mount)->usage;

	if (usage) {
		*size_max = usage->size_max;
		*room = min_u64(room_in_volume(usage), room_in_store(mount));
	}
	return usage;
}
