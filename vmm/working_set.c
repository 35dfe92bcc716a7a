#include "vmm/working_set.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/kvm/newer_calls.h"
#include "snapshot/memory_file.h"

#define WORKING_SET_VERSION 1
#define RUNS_MAX (UINT32_C(1) << 20)
#define PIECES_MAX 16384 /* a quarter of the mappings that a process may have */
#define BATCH_PAGES 1024
#define WORTH_A_HUGE_PAGE 8 /* small ones, that are only read */
#define MAGIC "WICKWSET"

struct header {
	char magic[8];
	uint32_t version, page_size;
	uint64_t ram_size;
	uint32_t written_count, touched_count;
};

struct run {
	uint32_t first, count;
};

static const struct run *end_of(const struct buffer *runs)
{
	return runs->len ? (const void *)(runs->bytes + runs->len) : (const void *)runs->bytes;
}

void working_set_free(struct working_set *set)
{
	buffer_free(&set->written);
	buffer_free(&set->touched);
}

/* The runs must ascend, so together they are no larger than RAM. */
static bool read_runs(struct buffer *runs, uint32_t count, int fd, off_t offset, uint64_t pages)
{
	const size_t len = count * sizeof(struct run);
	uint64_t end = 0;

	if (count > RUNS_MAX || (len && pread_all(fd, buffer_reserve(runs, len), len, offset) < 0))
		return false;
	runs->len = len;
	for (const struct run *run = (void *)runs->bytes; run != end_of(runs); run++) {
		if (run->first < end || !run->count || !range_fits(run->first, run->count, pages))
			return false;
		end = (uint64_t)run->first + run->count;
	}
	return true;
}

int working_set_read(struct working_set *set, const char *ref, const struct passed_fds *passed,
		     struct err *e)
{
	struct header header = { 0 };
	uint64_t size;

	if (!ref)
		return 0;

	scoped_fd fd = file_ref_open(ref, passed, O_RDONLY, &size, e);
	if (fd < 0)
		return wrap(e, "working set");

	const bool is_ours = pread_all(fd, &header, sizeof(header), 0) == 0 &&
			     memcmp(header.magic, MAGIC, strlen(MAGIC)) == 0;
	if (is_ours &&
	    (header.version != WORKING_SET_VERSION || header.page_size != (uint32_t)getpagesize()))
		return fail_as(e, ERR_INCOMPATIBLE,
			       "working set %s: it is from another release or host; record it "
			       "again",
			       ref);

	const uint64_t pages = header.ram_size / getpagesize();
	if (!is_ours ||
	    !read_runs(&set->written, header.written_count, fd, sizeof(header), pages) ||
	    !read_runs(&set->touched, header.touched_count, fd,
		       (off_t)(sizeof(header) + set->written.len), pages))
		return fail_as(e, ERR_CORRUPT,
			       "working set %s: it is damaged, or none; record it again", ref);
	set->ram_size = header.ram_size;
	return 0;
}

int working_set_check(const struct working_set *set, const struct machine *machine, struct err *e)
{
	if (set->ram_size && set->ram_size != machine->memory.size)
		return fail(e, "working set: it is for another size of RAM; record one for this "
			       "snapshot");
	return 0;
}

/* Returns false if this KVM cannot prefault. */
static bool map_for_guest(const struct machine *machine, uint64_t offset, uint64_t len)
{
	const struct guest_region *region = machine->memory.regions;

	for (; offset >= region->size; region++)
		offset -= region->size;

	struct kvm_pre_fault_memory range = { .gpa = region->address + offset,
					      .size = min_u64(len, region->size - offset) };
	return ioctl(machine->vcpus.all[0].fd, KVM_PRE_FAULT_MEMORY, &range) == 0;
}

/* Linux has no advice for this before 5.14, so there each page is touched. */
static void populate(uint8_t *start, uint64_t len, bool writable)
{
	if (madvise(start, len, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0 ||
	    errno != EINVAL)
		return;
	for (volatile uint8_t *byte = start; byte < start + len; byte += getpagesize()) {
		if (writable)
			__atomic_fetch_or(byte, 0, __ATOMIC_RELAXED);
		else
			(void)*byte;
	}
}

/* The private copies come first, so that KVM maps those writable. */
void working_set_prefault(const struct working_set *set, struct machine *machine)
{
	const uint64_t page = getpagesize();
	uint8_t *ram = machine->memory.host;
	bool kvm_can = true;

	for (const struct run *run = (void *)set->written.bytes; run != end_of(&set->written);
	     run++)
		populate(ram + run->first * page, run->count * page, true);
	for (const struct run *run = (void *)set->touched.bytes; run != end_of(&set->touched);
	     run++) {
		kvm_can = kvm_can && map_for_guest(machine, run->first * page, run->count * page);
		if (!kvm_can)
			populate(ram + run->first * page, run->count * page, false);
	}
}

/*
 * A fault also maps the page's cached neighbours, which would all look touched. It never does so
 * across the end of a mapping, so every other piece gets a hint that makes it one of its own.
 */
void working_set_begin_recording(struct machine *machine)
{
	const struct guest_memory *memory = &machine->memory;
	scoped_heap uint8_t *cached = memory_pages_in_use(memory->host, memory->size, false);
	uint64_t cached_size = 0;

	for (struct page_run run = { 0 }; page_run_next(&run, cached, memory->size);)
		cached_size += run.len;

	const uint64_t piece = ALIGN_UP(cached_size / PIECES_MAX + 1, (uint64_t)getpagesize());
	uint64_t at = 0;

	/* The pieces can be joined again only if the mapping had a private page before the cuts. */
	populate(memory->host, getpagesize(), true);
	for (struct page_run run = { 0 }; page_run_next(&run, cached, memory->size);) {
		for (at = max_u64(at, run.start); at < run.start + run.len; at += 2 * piece)
			madvise(memory->host + at, min_u64(piece, memory->size - at), MADV_RANDOM);
	}
	machine->records_working_set = true;
}

/* With no nodes to move them to, this call only says which pages are mapped. It may be missing. */
static void add_mapped_pages(const struct guest_memory *memory, uint8_t *pages)
{
	const uint64_t page = getpagesize(), count = memory->size / page;
	void *addresses[BATCH_PAGES];
	int nodes[BATCH_PAGES];

	for (uint64_t first = 0; first < count; first += BATCH_PAGES) {
		const uint64_t batch = min_u64(count - first, BATCH_PAGES);

		for (uint64_t i = 0; i < batch; i++)
			addresses[i] = memory->host + (first + i) * page;
		if (syscall(SYS_move_pages, 0, batch, addresses, NULL, nodes, 0) < 0)
			return;
		for (uint64_t i = 0; i < batch; i++)
			pages[(first + i) / 8] |= (nodes[i] >= 0) << i % 8;
	}
}

static unsigned count_pages(const uint8_t *pages, uint64_t offset)
{
	const uint64_t page = getpagesize();
	unsigned count = 0;

	for (uint64_t at = offset / page / 8; at < (offset + HUGE_PAGE_SIZE) / page / 8; at++)
		count += __builtin_popcount(pages[at]);
	return count;
}

/*
 * Where the guest only reads, as in its kernel's code, one huge page in the file's cache spares
 * every later clone many faults. Where it also writes, the faults still map their neighbours in one
 * step. A file system that cannot do this refuses. tmpfs can.
 */
static void gather_huge_pages(const struct guest_memory *memory, const uint8_t *written,
			      uint8_t *touched)
{
	const uint64_t page = getpagesize();

	madvise(memory->host, memory->size, MADV_NORMAL);
	for (uint64_t at = 0; at + HUGE_PAGE_SIZE <= memory->size; at += HUGE_PAGE_SIZE) {
		const unsigned copied = count_pages(written, at);

		if (count_pages(touched, at) - copied >= WORTH_A_HUGE_PAGE &&
		    madvise(memory->host + at, HUGE_PAGE_SIZE, MADV_COLLAPSE) == 0 && !copied)
			memset(touched + at / page / 8, UINT8_MAX, HUGE_PAGE_SIZE / page / 8);
	}
}

static uint32_t append_runs(struct buffer *file, const uint8_t *pages, uint64_t ram_size)
{
	const uint64_t page = getpagesize();
	uint32_t count = 0;

	for (struct page_run run = { 0 }; count < RUNS_MAX && page_run_next(&run, pages, ram_size);
	     count++)
		buffer_append(file,
			      &(struct run){ .first = run.start / page, .count = run.len / page },
			      sizeof(struct run));
	return count;
}

int working_set_write(struct machine *machine, const char *ref, const struct passed_fds *passed,
		      struct err *e)
{
	const uint64_t size = machine->memory.size;
	struct header header = { .magic = MAGIC,
				 .version = WORKING_SET_VERSION,
				 .page_size = getpagesize(),
				 .ram_size = size };
	const size_t len = page_bitmap_words(size) * sizeof(uint64_t);
	scoped_heap uint64_t *written = xzalloc(len);
	scoped_output out = OUTPUT_INIT;
	scoped_buffer file = { 0 };

	if (!machine->records_working_set)
		return fail(e, "none is being recorded; load the snapshot with record_working_set");
	if (output_open(&out, ref, passed, e) < 0 ||
	    machine_take_dirty_pages(machine, written, e) < 0)
		return -1;
	machine_return_dirty_pages(machine, written);
	buffer_append(&file, &header, sizeof(header));

	scoped_heap uint8_t *touched = memcpy(xzalloc(len), written, len);
	add_mapped_pages(&machine->memory, touched);
	gather_huge_pages(&machine->memory, (uint8_t *)written, touched);
	header.written_count = append_runs(&file, (uint8_t *)written, size);
	header.touched_count = append_runs(&file, touched, size);
	memcpy(file.bytes, &header, sizeof(header));
	if (output_reset(&out, 0, e) < 0)
		return wrap(e, "%s", ref);
	if (pwrite_all(out.fd, file.bytes, file.len, 0) < 0)
		return fail_errno(e, "write %s", ref);
	return output_sync(&out, e) < 0 || output_publish(&out, e) < 0 ? wrap(e, "%s", ref) : 0;
}
