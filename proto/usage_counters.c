#include "proto/usage_counters.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define MAGIC "WICKLEDG"
#define VERSION 1

struct usage_counters *usage_counters_map(int fd, struct err *e)
{
	errno = posix_fallocate(
		fd, 0, sizeof(struct usage_counters)); /* or a full disk would raise SIGBUS */

	struct usage_counters *usage_counters = errno ? MAP_FAILED :
							mmap(NULL, sizeof(*usage_counters),
							     PROT_READ | PROT_WRITE, MAP_SHARED, fd,
							     0);
	if (usage_counters == MAP_FAILED) {
		(void)fail_errno(e, "open the sandbox's ledger");
		return NULL;
	}
	if (!usage_counters->version) {
		memcpy(usage_counters->magic, MAGIC, sizeof(usage_counters->magic));
		usage_counters->version = VERSION;
	}
	if (memcmp(usage_counters->magic, MAGIC, sizeof(usage_counters->magic)) == 0 &&
	    usage_counters->version == VERSION)
		return usage_counters;
	usage_counters_unmap(usage_counters);
	(void)fail(e, "the sandbox's ledger is damaged, or from a later release; upgrade Wick");
	return NULL;
}

void usage_counters_unmap(struct usage_counters *usage_counters)
{
	munmap(usage_counters, sizeof(*usage_counters));
}

void usage_counters_add_denial(struct usage_counters *usage_counters, const char *text)
{
	struct denial fresh = { .number = usage_counters->last_notice + 1 },
		      *slot = usage_counters->notices;

	memcpy(fresh.text, text, strnlen(text, sizeof(fresh.text) - 1));
	for (size_t i = 0; i < DENIALS_MAX; i++) {
		struct denial *notice = &usage_counters->notices[i];

		if (memcmp(notice->text, fresh.text, sizeof(fresh.text)) == 0) {
			slot = notice;
			break;
		}
		slot = notice->number < slot->number ? notice : slot;
	}
	*slot = fresh;
	usage_counters->last_notice = fresh.number;
}
