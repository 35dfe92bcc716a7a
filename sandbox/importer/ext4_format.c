#include "sandbox/importer/ext4_format.h"

#include <sys/random.h>

#include "base/fd.h"
#include "sandbox/importer/import.h"

#define GROUP_BLOCKS (8 * BLOCK_SIZE)
#define INODE_SIZE 256
/* One for each 16 KiB, as mke2fs gives. The groups that a guest adds get as many. */
#define GROUP_INODES 8192
#define GROUP_OVERHEAD_BLOCKS (GROUP_INODES * INODE_SIZE / BLOCK_SIZE + 256)
#define JOURNAL_BLOCKS (32 * MiB / BLOCK_SIZE)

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

errcode_t ext4_format(int fd, uint64_t blocks, uint64_t inodes, ext2_filsys *out)
{
	struct ext2_super_block wanted = choose_geometry(blocks, inodes);
	scoped_heap char *path = xasprintf("/proc/self/fd/%d", fd);

	if (ftruncate(fd, (off_t)(wanted.s_blocks_count * BLOCK_SIZE)) < 0)
		return errno;

	errcode_t code = ext2fs_initialize(path, EXT2_FLAG_64BITS, &wanted, unix_io_manager, out);
	if (code)
		return code;

	ext2_filsys fs = *out;
	if (getrandom(fs->super->s_uuid, sizeof(fs->super->s_uuid), 0) < 0 ||
	    getrandom(fs->super->s_hash_seed, sizeof(fs->super->s_hash_seed), 0) < 0)
		return errno;
	fs->super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	fs->super->s_flags |= EXT2_FLAGS_SIGNED_HASH;
	fs->super->s_max_mnt_count = -1;
	code = ext2fs_allocate_tables(fs);

	/* The file is sparse, so its inode tables read as zeros already. */
	for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
		ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
		ext2fs_group_desc_csum_set(fs, group);
	}
	for (ext2_ino_t reserved = 1; reserved < EXT2_FIRST_INODE(fs->super); reserved++) {
		if (reserved != EXT2_ROOT_INO)
			ext2fs_inode_alloc_stats2(fs, reserved, +1, 0);
	}
	return code;
}

errcode_t ext4_add_journal(ext2_filsys fs)
{
	return ext2fs_add_journal_inode(fs, JOURNAL_BLOCKS,
					EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
}
