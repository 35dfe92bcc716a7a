/* What mke2fs does, for one fixed kind of file system. */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "base/util.h"

/* Makes a file system in the empty file @fd, with at least this much room. It has no root yet. */
errcode_t ext4_format(int fd, uint64_t blocks, uint64_t inodes, ext2_filsys *fs);

errcode_t ext4_add_journal(ext2_filsys fs);
