/* Writes the image's file tree into a new ext4 file system, with libext2fs. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sysmacros.h>

#include <ext2fs/ext2fs.h>

#include "base/fd.h"
#include "proto/importer.h"
#include "sandbox/importer/import.h"
#include "sandbox/importer/progress.h"

#define GROUP_BLOCKS (8 * BLOCK_SIZE)
#define INODE_SIZE 256
/* One inode per 16 KiB, as mke2fs gives. The groups that a guest adds get as many. */
#define GROUP_INODES 8192
#define GROUP_OVERHEAD_BLOCKS (GROUP_INODES * INODE_SIZE / BLOCK_SIZE + 256)
#define JOURNAL_BLOCKS (32 * MiB / BLOCK_SIZE)
#define JOURNAL_FLAGS (EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK)
#define ENTRY_SIZE(name) ALIGN_UP(8 + strlen(name), 4)
#define DOTS_SIZE 24 /* of the entries "." and ".." */
#define SPARE_BLOCKS (8 * MiB / BLOCK_SIZE)

#define TRY(call)                               \
	do {                                    \
		const errcode_t code_ = (call); \
		if (code_)                      \
			return code_;           \
	} while (0)

struct writer {
	ext2_filsys fs;
	int spool, disk;
	uint64_t blocks, inodes, bytes; /* what the tree needs, at most */
	ext2_ino_t next_inode;
	blk64_t next_block;
};

static struct ext2_super_block choose_geometry(uint64_t blocks, uint64_t inodes)
{
	const uint64_t groups =
		max_u64(DIV_ROUND_UP(blocks + JOURNAL_BLOCKS, GROUP_BLOCKS - GROUP_OVERHEAD_BLOCKS),
			DIV_ROUND_UP(inodes + EXT2_GOOD_OLD_FIRST_INO, GROUP_INODES));

	return (struct ext2_super_block){
		.s_rev_level = EXT2_DYNAMIC_REV,
		.s_log_block_size = __builtin_ctzll(BLOCK_SIZE / EXT2_MIN_BLOCK_SIZE),
		.s_blocks_count = groups * GROUP_BLOCKS,
		.s_inodes_count = groups * GROUP_INODES,
		.s_inode_size = INODE_SIZE,
		.s_log_groups_per_flex = 4,
		.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
		.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE |
				      EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG,
		/* Group checksums let the tables of unused groups stay unwritten. */
		.s_feature_ro_compat =
			EXT4_FEATURE_RO_COMPAT_GDT_CSUM | EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER |
			EXT2_FEATURE_RO_COMPAT_LARGE_FILE | EXT4_FEATURE_RO_COMPAT_HUGE_FILE |
			EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
	};
}

/* Does what mke2fs would to the empty file @fd, with at least this much free space and no root. */
static errcode_t format(int fd, uint64_t blocks, uint64_t inodes, ext2_filsys *out)
{
	struct ext2_super_block wanted = choose_geometry(blocks, inodes);
	scoped_heap char *path = xasprintf("/proc/self/fd/%d", fd);

	if (ftruncate(fd, (off_t)(wanted.s_blocks_count * BLOCK_SIZE)) < 0)
		return errno;
	TRY(ext2fs_initialize(path, EXT2_FLAG_64BITS, &wanted, unix_io_manager, out));

	ext2_filsys fs = *out;
	if (getrandom(fs->super->s_uuid, sizeof(fs->super->s_uuid), 0) < 0 ||
	    getrandom(fs->super->s_hash_seed, sizeof(fs->super->s_hash_seed), 0) < 0)
		return errno;
	fs->super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	fs->super->s_flags |= EXT2_FLAGS_SIGNED_HASH;
	fs->super->s_max_mnt_count = -1;
	TRY(ext2fs_allocate_tables(fs));

	/* The file is sparse, so its inode tables read as zeros already. */
	for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
		ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
		ext2fs_group_desc_csum_set(fs, group);
	}
	for (ext2_ino_t reserved = 1; reserved < EXT2_FIRST_INODE(fs->super); reserved++) {
		if (reserved != EXT2_ROOT_INO)
			ext2fs_inode_alloc_stats2(fs, reserved, +1, 0);
	}
	return 0;
}

static struct ext2_inode *base_inode(struct ext2_inode_large *inode)
{
	return (struct ext2_inode *)inode;
}

static void measure(struct writer *writer, struct node *node)
{
	const struct run *runs = (const struct run *)node->runs.bytes;
	uint64_t names = 0;

	if (node->links++)
		return;
	writer->inodes++;
	for (size_t i = 0; i < node->runs.len / sizeof(*runs); i++) {
		writer->bytes += runs[i].end - runs[i].start;
		writer->blocks += (runs[i].end - runs[i].start) / BLOCK_SIZE + (i > 0);
	}
	list_for_each(struct tree_entry, entry, &node->entries, in_dir) {
		names += ENTRY_SIZE(entry->name);
		measure(writer, entry->node);
	}
	node->names_size = names;
	/* The blocks of an indexed directory may be under half full. */
	writer->blocks += 3 * names / BLOCK_SIZE + !S_ISREG(node->mode) +
			  (node->attributes != NULL);
}

static errcode_t copy_blocks(struct writer *writer, off_t from, off_t to, uint64_t len)
{
	const off_t start = from;

	for (uint64_t left = len; left;) {
		ssize_t copied = copy_file_range(writer->spool, &from, writer->disk, &to, left, 0);

		if (copied <= 0)
			return copied < 0 ? errno : ENODATA;
		left -= copied;
	}
	if (len >= MiB) /* so that an import does not need room for two copies */
		(void)!fd_punch_hole(writer->spool, start, len);
	progress_advance(len);
	return 0;
}

static errcode_t write_run(struct writer *writer, const struct node *file, struct run run,
			   ext2_extent_handle_t extents, struct ext2_inode *inode)
{
	while (run.start < run.end) {
		const blk64_t wanted = min_u64((run.end - run.start) / BLOCK_SIZE,
					       EXT_INIT_MAX_LEN);
		blk64_t first, count;

		TRY(ext2fs_new_range(writer->fs, 0, writer->next_block, wanted, NULL, &first,
				     &count));
		ext2fs_block_alloc_stats_range(writer->fs, first, count, +1);
		writer->next_block = first + count;

		struct ext2fs_extent extent = { first, run.start / BLOCK_SIZE, count };
		TRY(ext2fs_iblk_add_blocks(writer->fs, inode, count));
		TRY(ext2fs_extent_insert(extents, EXT2_EXTENT_INSERT_AFTER, &extent));
		TRY(copy_blocks(writer, (off_t)(file->spool_offset + run.start),
				(off_t)(first * BLOCK_SIZE), count * BLOCK_SIZE));
		run.start += count * BLOCK_SIZE;
	}
	return 0;
}

static errcode_t create_file(struct writer *writer, const struct node *file,
			     struct ext2_inode *inode)
{
	const struct run *runs = (const struct run *)file->runs.bytes;
	ext2_extent_handle_t extents;

	TRY(ext2fs_inode_size_set(writer->fs, inode, (ext2_off64_t)file->size));
	TRY(ext2fs_extent_open2(writer->fs, file->number, inode, &extents));

	errcode_t code = 0;
	for (size_t i = 0; !code && i < file->runs.len / sizeof(*runs); i++)
		code = write_run(writer, file, runs[i], extents, inode);
	ext2fs_extent_free(extents);
	return code;
}

/*
 * Without an htree index, adding and finding a name take time linear in the directory's size.
 * libext2fs can grow an index but not create one, so this writes a root with one empty leaf.
 */
static errcode_t index_dir(ext2_filsys fs, ext2_ino_t number)
{
	union {
		uint8_t bytes[BLOCK_SIZE];
		struct {
			uint8_t dots[DOTS_SIZE];
			struct ext2_dx_root_info info;
			struct ext2_dx_countlimit entries;
			uint32_t first_leaf;
		};
	} root;
	const size_t space = BLOCK_SIZE - offsetof(typeof(root), entries);
	struct ext2_inode inode;
	blk64_t block;

	TRY(ext2fs_expand_dir(fs, number));
	TRY(ext2fs_read_inode(fs, number, &inode));
	TRY(ext2fs_bmap2(fs, number, &inode, NULL, 0, 0, NULL, &block));
	TRY(ext2fs_read_dir_block4(fs, block, &root, 0, number));
	root.info = (struct ext2_dx_root_info){ .hash_version = fs->super->s_def_hash_version,
						.info_length = sizeof(root.info) };
	root.entries = (struct ext2_dx_countlimit){ space / sizeof(struct ext2_dx_entry), 1 };
	root.first_leaf = 1;
	TRY(ext2fs_write_dir_block4(fs, block, &root, 0, number));
	inode.i_flags |= EXT2_INDEX_FL;
	return ext2fs_write_inode(fs, number, &inode);
}

static errcode_t create_inode(struct writer *writer, const struct node *node)
{
	const uint32_t major = major(node->device), minor = minor(node->device);
	struct ext2_inode inode = { .i_mode = node->mode };

	if (S_ISDIR(node->mode)) {
		TRY(ext2fs_mkdir(writer->fs, node->parent->number, node->number, NULL));
		if (DOTS_SIZE + node->names_size > BLOCK_SIZE)
			TRY(index_dir(writer->fs, node->number));
		return 0;
	}
	if (S_ISLNK(node->mode))
		return ext2fs_symlink(writer->fs, EXT2_ROOT_INO, node->number, NULL, node->target);

	ext2fs_inode_alloc_stats2(writer->fs, node->number, +1, 0);
	if (S_ISREG(node->mode))
		TRY(create_file(writer, node, &inode));
	else /* Linux's encoding of a device's number */
		inode.i_block[1] = (minor & 0xff) | major << 8 | (minor & ~0xffU) << 12;
	return ext2fs_write_new_inode(writer->fs, node->number, &inode);
}

static errcode_t write_attributes(ext2_filsys fs, const struct node *node)
{
	struct ext2_xattr_handle *handle;

	TRY(ext2fs_xattrs_open(fs, node->number, &handle));

	errcode_t code = ext2fs_xattrs_read(handle);
	for (const struct attribute *at = node->attributes; !code && at; at = at->next)
		code = ext2fs_xattr_set(handle, at->name, at->value, at->len);
	ext2fs_xattrs_close(&handle);
	return code;
}

static errcode_t write_metadata(ext2_filsys fs, const struct node *node, uint32_t links)
{
	/* The two low bits of the second word extend the seconds. */
	const int64_t seconds = node->mtime.tv_sec;
	const uint32_t extra = (uint32_t)node->mtime.tv_nsec << 2 |
			       (((uint64_t)seconds - (int32_t)seconds) >> 32 & 3);
	struct ext2_inode_large inode;

	TRY(ext2fs_read_inode_full(fs, node->number, base_inode(&inode), sizeof(inode)));
	inode.i_mode = S_ISLNK(node->mode) ? S_IFLNK | ACCESSPERMS : node->mode;
	inode.i_uid = node->uid;
	inode.i_gid = node->gid;
	ext2fs_set_i_uid_high(inode, node->uid >> 16);
	ext2fs_set_i_gid_high(inode, node->gid >> 16);
	inode.i_links_count = links;
	inode.i_atime = inode.i_ctime = inode.i_mtime = seconds;
	inode.i_atime_extra = inode.i_ctime_extra = inode.i_mtime_extra = extra;
	TRY(ext2fs_write_inode_full(fs, node->number, base_inode(&inode), sizeof(inode)));
	return node->attributes ? write_attributes(fs, node) : 0;
}

static const uint8_t file_types[] = {
	[DT_REG] = EXT2_FT_REG_FILE, [DT_DIR] = EXT2_FT_DIR,	[DT_LNK] = EXT2_FT_SYMLINK,
	[DT_CHR] = EXT2_FT_CHRDEV,   [DT_BLK] = EXT2_FT_BLKDEV, [DT_FIFO] = EXT2_FT_FIFO,
	[DT_SOCK] = EXT2_FT_SOCK,
};

static int check(errcode_t code, const char *name, struct err *e)
{
	if (code == EXT2_ET_EA_NO_SPACE)
		return fail(e, "write '%s': its extended attributes pass ext4's limit of 4 KiB",
			    name);
	if (code >= EXT2_ET_BASE)
		return fail(e, "write '%s': %s", name, error_message(code));
	errno = (int)code;
	return code ? fail_errno(e, "write '%s' to the store", name) : 0;
}

static int write_node(struct writer *writer, struct node *node, const char *name, struct err *e)
{
	uint32_t links = S_ISDIR(node->mode) ? 2 : node->links;

	if (links > EXT2_LINK_MAX)
		return fail(e, "write '%s': it has over %d links, ext4's limit", name,
			    EXT2_LINK_MAX);
	if (check(create_inode(writer, node), name, e) < 0)
		return -1;
	list_for_each(struct tree_entry, entry, &node->entries, in_dir) {
		struct node *child = entry->node;

		if (!child->number) {
			child->number = writer->next_inode++;
			if (write_node(writer, child, entry->name, e) < 0)
				return -1;
		}
		if (check(ext2fs_link(writer->fs, node->number, entry->name, child->number,
				      file_types[IFTODT(child->mode)]),
			  entry->name, e) < 0)
			return -1;
		links += S_ISDIR(child->mode);
	}
	/* A directory's link count of 1 means too many to count. */
	return check(write_metadata(writer->fs, node, links > EXT2_LINK_MAX ? 1 : links), name, e);
}

int ext4_write(struct import *import, struct err *e)
{
	scoped_fd disk = openat(import->dir, IMAGE_DISK, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
				0600);
	struct writer writer = { .spool = import->spool, .disk = disk };
	struct node *root = import->tree.root;

	if (disk < 0 || ftruncate(import->spool, (off_t)import->spool_size) < 0)
		return fail_errno(e, "create a file in the store");

	struct node *lost_and_found = tree_new_node(&import->tree, S_IFDIR | 0700,
						    e); /* for e2fsck */
	if (!lost_and_found || tree_put(&import->tree, "lost+found", lost_and_found, e) < 0)
		return -1;
	initialize_ext2_error_table();
	measure(&writer, root);
	progress_begin(writer.bytes, "Writing the disk");
	/* 1% more covers the extent trees. */
	if (check(format(disk, writer.blocks + writer.blocks / 100 + SPARE_BLOCKS, writer.inodes,
			 &writer.fs),
		  IMAGE_DISK, e) < 0)
		return -1;
	root->number = EXT2_ROOT_INO;
	writer.next_inode = EXT2_FIRST_INODE(writer.fs->super);
	if (check(ext2fs_add_journal_inode(writer.fs, JOURNAL_BLOCKS, JOURNAL_FLAGS), "the journal",
		  e) < 0 ||
	    write_node(&writer, root, "/", e) < 0)
		return -1;
	return check(ext2fs_close_free(&writer.fs), IMAGE_DISK, e);
}
