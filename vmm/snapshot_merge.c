/* Merges a snapshot and its diffs into one memory file, for wick-vmm --merge. */
#include "snapshot/memory_chain.h"
#include "snapshot/memory_file.h"
#include "vmm/arch.h"
#include "vmm/snapshot.h"

int snapshot_merge(const char *output, char *const *paths, size_t count, bool first_is_merged,
		   struct err *e)
{
	struct memory_chain chain = { 0 };
	scoped_output out = OUTPUT_INIT;

	for (size_t i = 0; i + 1 < count; i += 2) {
		const struct snapshot_files_ref files = { .snapshot_path = paths[i],
							  .mem_file_path = paths[i + 1],
							  .is_merged = first_is_merged };

		if (memory_chain_add_files(&chain, &files, OWN_MACHINE, NULL, e) < 0)
			return -1;
	}
	if (output_open(&out, output, NULL, e) < 0)
		return -1;
	if (memory_file_write(&out, chain.ram, chain.size, ABSENT_UNKNOWN, e) < 0 ||
	    output_sync(&out, e) < 0 || output_publish(&out, e) < 0)
		return wrap(e, "%s", output);
	return 0;
}
