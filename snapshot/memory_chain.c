#include "snapshot/memory_chain.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/file_ref.h"
#include "snapshot/memory_file.h"
#include "snapshot/state_file.h"

/* A mapping costs more than reading a few pages, and a process may have only so many. */
#define MAPPED_RUN_MIN (64 * KiB)
#define MAPPINGS_MAX 8192

void memory_info_visit(struct visitor *v, struct memory_info *info)
{
	visit_begin(v, "RAM ");
	visit_bytes(v, info->id.bytes, sizeof(info->id.bytes));
	visit_bytes(v, info->parent.bytes, sizeof(info->parent.bytes));
	visit_u64(v, &info->size);
	visit_u32(v, &info->page_size);
	visit_bool(v, &info->is_diff);

	const bool is_possible = info->page_size && info->size && info->size % MiB == 0 &&
				 info->size % (8 * (uint64_t)info->page_size) == 0;
	visit_require(v, is_possible, "its size is impossible");
	if (is_possible && info->is_diff) {
		const uint64_t expected = info->size / info->page_size / 8;
		uint32_t len = expected;

		visit_blob(v, (const void **)&info->pages, &len);
		visit_require(v, len == expected, "its page list has the wrong length");
	}
	visit_end(v);
}

static int apply_run(struct memory_chain *chain, int fd, uint64_t start, uint64_t len)
{
	if (len < MAPPED_RUN_MIN || chain->mappings == MAPPINGS_MAX)
		return pread_all(fd, chain->ram + start, len, (off_t)start);
	chain->mappings++;
	return memory_file_map_range(fd, chain->ram, start, len);
}

static int apply_diff(struct memory_chain *chain, const struct memory_info *info, int fd,
		      uint64_t file_size, struct err *e)
{
	struct page_run run = { 0 };

	if (!info->is_diff || memcmp(&info->parent, &chain->last, sizeof(chain->last)) != 0)
		return fail(e, "it is not a diff of the snapshot before it; give the whole chain, "
			       "oldest first");
	if (info->page_size != (uint32_t)getpagesize())
		return fail_as(e, ERR_INCOMPATIBLE,
			       "its host had %u-byte pages; merge the chain there",
			       info->page_size);
	if (memory_file_lock(fd, file_size, chain->size, e) < 0)
		return -1;
	while (page_run_next(&run, info->pages, chain->size)) {
		if (apply_run(chain, fd, run.start, run.len) < 0)
			return fail_errno(e, "read");
	}
	return 0;
}

static bool has_parent(const struct memory_info *info)
{
	return info->is_diff && !is_zero(info->parent.bytes, sizeof(info->parent.bytes));
}

/* Whether the file has anything but zeros outside the diff's own pages. */
static bool has_other_pages(const struct memory_info *info, int fd)
{
	scoped_heap uint8_t *page = xzalloc(info->page_size);

	for (uint64_t at = 0; at < info->size; at += info->page_size) {
		const off_t data = lseek(fd, (off_t)at, SEEK_DATA);

		if (data < 0 ? errno == ENXIO : (uint64_t)data >= info->size)
			break;
		if (data >= 0)
			at = data - data % info->page_size;

		const uint64_t number = at / info->page_size;
		if (!(info->pages[number / 8] >> number % 8 & 1) &&
		    (pread_all(fd, page, info->page_size, (off_t)at) < 0 ||
		     !is_zero(page, info->page_size)))
			return true;
	}
	return false;
}

/* No guest rewrites all that it has, its kernel's code included, between two snapshots. */
static int map_first(struct memory_chain *chain, const struct memory_info *info, int fd,
		     uint64_t file_size, struct err *e)
{
	if (memory_file_map(fd, file_size, chain->ram, chain->size, e) < 0)
		return -1;
	if (has_parent(info) && info->is_from_dirty_log &&
	    info->page_size == (uint32_t)getpagesize() && !has_other_pages(info, fd))
		return fail(e,
			    "it is a diff that has not been merged; merge it, or give its parents");
	return 0;
}

int memory_chain_add(struct memory_chain *chain, const struct memory_info *info,
		     const char *memory_ref, const struct passed_fds *passed, struct err *e)
{
	uint64_t file_size;
	scoped_fd fd = file_ref_open(memory_ref, passed, O_RDONLY, &file_size, e);
	int result;

	if (fd < 0)
		return wrap(e, "memory file");
	if (info->size != chain->size)
		return fail(e,
			    "memory file %s: it is for another size of RAM; give snapshots "
			    "of one VM",
			    memory_ref);
	if (chain->length)
		result = apply_diff(chain, info, fd, file_size, e);
	else
		result = map_first(chain, info, fd, file_size, e);
	if (result < 0)
		return wrap(e, "memory file %s", memory_ref);
	fd_take(&fd); /* it holds the lock */
	chain->last = info->id;
	chain->length++;
	return 0;
}

int memory_chain_add_files(struct memory_chain *chain, const struct snapshot_files_ref *files,
			   uint32_t machine, const struct passed_fds *passed, struct err *e)
{
	scoped_state_file file = { 0 };
	struct memory_info info = { 0 };

	if (state_file_open(&file, files->snapshot_path, passed, machine, e) < 0)
		return -1;

	struct visitor v = state_file_visitor(&file, true, e);
	memory_info_visit(&v, &info);
	if (v.failed)
		return wrap(e, "state file %s", files->snapshot_path);
	if (chain->length == 0 && !files->is_merged && has_parent(&info))
		return fail(e,
			    "%s is a diff of a snapshot that is not given; begin with that one, or "
			    "say that this one is merged",
			    files->snapshot_path);
	if (!chain->ram) {
		void *ram = mmap(NULL, info.size, PROT_NONE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (ram == MAP_FAILED)
			return fail_errno(e, "map the RAM of %s", files->snapshot_path);
		*chain = (struct memory_chain){ .ram = ram, .size = info.size };
	}
	return memory_chain_add(chain, &info, files->mem_file_path, passed, e);
}
