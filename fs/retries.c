#include "fs/retries.h"

#include "base/fd.h"
#include "fs/changes.h"

#define RETRIES_MAX 64
#define FILE_AGE_MAX 2
#define AGE_MAX 20

static struct retry {
	bool is_used;
	uint32_t thread;
	uint64_t node_id; /* 0 before a lookup */
	int fd;
	unsigned age; /* in polls */
} retries[RETRIES_MAX];
static size_t used_count, next;

static struct retry *find(uint32_t thread)
{
	for (struct retry *retry = retries; used_count && retry < retries + RETRIES_MAX; retry++) {
		if (retry->is_used && retry->thread == thread)
			return retry;
	}
	return NULL;
}

static void drop(struct retry *retry)
{
	if (!retry->is_used)
		return;
	fd_drop(&retry->fd);
	retry->is_used = false;
	used_count--;
}

void retries_add(uint32_t thread)
{
	struct retry *retry = find(thread) ?: &retries[next++ % RETRIES_MAX];

	drop(retry);
	*retry = (struct retry){ .is_used = true, .thread = thread, .fd = -1 };
	used_count++;
	changes_poll_soon();
}

void retries_note_lookup(uint32_t thread, const struct node *node, int *fd)
{
	struct retry *retry = find(thread);

	if (!retry)
		return;
	if (!node) {
		drop(retry);
		return;
	}
	fd_drop(&retry->fd);
	retry->age = 0;
	retry->fd = fd_take(fd);
	retry->node_id = node_id(node);
}

bool retries_take(uint32_t thread, const struct node *node, int *fd)
{
	struct retry *retry = find(thread);

	*fd = -1;
	if (!retry)
		return false;

	const bool is_same = retry->node_id == node_id(node);
	const bool is_retry = is_same || !retry->node_id || node_is_top(node) ||
			      node->type == DT_DIR;
	if (is_same)
		*fd = fd_take(&retry->fd);
	drop(retry);
	return is_retry;
}

void retries_drop_file(const struct stat *removed)
{
	struct stat st;

	for (struct retry *retry = retries; used_count && retry < retries + RETRIES_MAX; retry++) {
		if (retry->is_used && retry->fd >= 0 && fstat(retry->fd, &st) == 0 &&
		    st.st_ino == removed->st_ino && st.st_dev == removed->st_dev)
			fd_drop(&retry->fd);
	}
}

void retries_age(void)
{
	for (struct retry *retry = retries; retry < retries + RETRIES_MAX; retry++) {
		if (retry->is_used && ++retry->age > FILE_AGE_MAX)
			fd_drop(&retry->fd);
		if (retry->age > AGE_MAX)
			drop(retry);
	}
	if (used_count)
		changes_poll_soon();
}

void retries_clear(void)
{
	for (struct retry *retry = retries; retry < retries + RETRIES_MAX; retry++)
		drop(retry);
}

int retries_borrow_file(const struct node *node)
{
	for (struct retry *retry = retries; used_count && retry < retries + RETRIES_MAX; retry++) {
		if (retry->is_used && retry->node_id == node_id(node) && retry->fd >= 0)
			return retry->fd;
	}
	return -1;
}

bool retries_has(uint32_t thread)
{
	return find(thread);
}
