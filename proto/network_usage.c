#include "proto/network_usage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define MAGIC "WICKLEDG"
#define VERSION 1

struct usage_counters *usage_counters_map(int fd, struct err *e)
{
	struct usage_counters *usage = MAP_FAILED;

	errno = posix_fallocate(fd, 0, sizeof(*usage)); /* or a full disk would raise SIGBUS */
	if (!errno)
		usage = mmap(NULL, sizeof(*usage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (usage == MAP_FAILED) {
		(void)fail_errno(e, "open the sandbox's usage counters");
		return NULL;
	}
	if (!usage->version) {
		memcpy(usage->magic, MAGIC, sizeof(usage->magic));
		usage->version = VERSION;
	}
	if (memcmp(usage->magic, MAGIC, sizeof(usage->magic)) == 0 && usage->version == VERSION)
		return usage;
	usage_counters_unmap(usage);
	return fail_null(
		e, ERR_OTHER,
		"the sandbox's usage counters are damaged, or from a later release; upgrade Wick");
}

void usage_counters_unmap(struct usage_counters *usage)
{
	munmap(usage, sizeof(*usage));
}

bool denial_is_new_url(const struct denial *denial)
{
	return strncmp(denial->text, DENIAL_NEW_URL, strlen(DENIAL_NEW_URL)) == 0;
}

static struct denial *find_slot(struct denial *denials, const struct denial *fresh)
{
	struct denial *oldest[2] = { NULL }; /* of the denials, and of the URLs */
	size_t urls = denial_is_new_url(fresh);

	for (struct denial *denial = denials; denial < denials + DENIALS_MAX; denial++) {
		const bool is_url = denial_is_new_url(denial);

		if (memcmp(denial->text, fresh->text, sizeof(fresh->text)) == 0)
			return denial;
		if (!oldest[is_url] || denial->number < oldest[is_url]->number)
			oldest[is_url] = denial;
		urls += is_url;
	}
	return oldest[urls > DENIALS_MAX / 2] ?: denials;
}

void usage_counters_add_denial(struct usage_counters *usage, const char *text)
{
	struct denial fresh = { .number = usage->last_denial + 1 };

	memcpy(fresh.text, text, strnlen(text, sizeof(fresh.text) - 1));
	*find_slot(usage->denials, &fresh) = fresh;
	usage->last_denial = fresh.number;
}
