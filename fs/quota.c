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

/* A file with several names is shared among them. */
static int add_cost(void *sum, const char *path, int fd, const struct stat *st)
{
	const bool has_content = !S_ISDIR(st->st_mode) && !S_ISLNK(st->st_mode);
	const uint64_t content = has_content ? volume_cost(st->st_size) : 0;

	*(uint64_t *)sum += VOLUME_BLOCK + DIV_ROUND_UP(content, max_u64(st->st_nlink, 1));
	return 0;
}

static void join(const struct mount *mount)
{
	struct volume_usage *usage = quota_of(mount)->usage;
	const bool is_alone = lock_byte(mount, VOLUME_LOCK_WRITERS, F_WRLCK, F_OFD_SETLK) == 0;

	if (is_alone && (usage->writers || usage->boot_id != server.boot_id)) {
		uint64_t sum = 0;

		usage->used = host_walk(mount, ".", add_cost, &sum) < 0 ?
				      max_u64(sum, usage->used) :
				      sum;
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
	quota_unlock();
	return refuse(ENOSPC, "write to", mount, ".",
		      is_full ? "it is full; delete some of its files, or use a larger one" :
				"the store's disk is nearly full; free some space");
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

void quota_set_open_file(struct node *node, int fd)
{
	const struct mount *mount = node_mount(node);
	const bool was_locked = locked == mount;
	struct stat st;

	if (!mount->is_volume)
		return;

	const bool is_removed = fd >= 0 && fstat(fd, &st) == 0 && !st.st_nlink;
	const uint64_t charge = is_removed && node->type == DT_REG ? volume_cost(st.st_size) : 0;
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
