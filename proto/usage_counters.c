#include "proto/usage_counters.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define MAGIC "WICKLEDG"
#define VERSION 1

struct ledger *ledger_map(int fd, struct err *e)
{
	errno = posix_fallocate(fd, 0,
				sizeof(struct ledger)); /* or a full disk would raise SIGBUS */

	struct ledger *ledger = errno ? MAP_FAILED :
					mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE,
					     MAP_SHARED, fd, 0);
	if (ledger == MAP_FAILED) {
		(void)fail_errno(e, "open the sandbox's ledger");
		return NULL;
	}
	if (!ledger->version) {
		memcpy(ledger->magic, MAGIC, sizeof(ledger->magic));
		ledger->version = VERSION;
	}
	if (memcmp(ledger->magic, MAGIC, sizeof(ledger->magic)) == 0 && ledger->version == VERSION)
		return ledger;
	ledger_unmap(ledger);
	(void)fail(e, "the sandbox's ledger is damaged, or from a later release; upgrade Wick");
	return NULL;
}

void ledger_unmap(struct ledger *ledger)
{
	munmap(ledger, sizeof(*ledger));
}

void ledger_note(struct ledger *ledger, const char *text)
{
	struct ledger_notice fresh = { ledger->last_notice + 1 }, *slot = ledger->notices;

	memcpy(fresh.text, text, strnlen(text, sizeof(fresh.text) - 1));
	for (size_t i = 0; i < LEDGER_NOTICES; i++) {
		struct ledger_notice *notice = &ledger->notices[i];

		if (memcmp(notice->text, fresh.text, sizeof(fresh.text)) == 0) {
			slot = notice;
			break;
		}
		slot = notice->number < slot->number ? notice : slot;
	}
	*slot = fresh;
	ledger->last_notice = fresh.number;
}
