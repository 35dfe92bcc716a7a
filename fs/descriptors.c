#include "fs/descriptors.h"

#include "fs/changes.h"
#include "fs/guard.h"
#include "fs/host_files.h"
#include "fs/quota.h"
#include "fs/state.h"

static struct slot {
	struct node *node; /* NULL for a free one */
	int fd;
	bool is_writable;
} *slots;
static size_t slot_count; /* beyond which all are free */
static size_t first_free; /* before which none is */
static size_t next_victim;

void descriptors_open(void)
{
	slots = xrealloc(NULL, server.fds_max * sizeof(*slots));
	slot_count = first_free = next_victim = 0;
}

void descriptors_close(void)
{
	size_t cursor = 0;

	for (struct node *node; (node = descriptors_next(&cursor));)
		descriptors_drop(node);
	free(slots);
}

static struct slot *slot_of(const struct node *node)
{
	return node->extras.slot ? &slots[node->extras.slot - 1] : NULL;
}

int descriptors_peek(const struct node *node)
{
	return node->extras.slot ? slot_of(node)->fd : -1;
}

struct node *descriptors_next(size_t *cursor)
{
	while (*cursor < slot_count) {
		struct node *node = slots[(*cursor)++].node;

		if (node)
			return node;
	}
	return NULL;
}

bool descriptors_are_last_way_to(const struct node *node)
{
	scoped_heap char *path = node_path(node);

	return !path;
}

void descriptors_drop(struct node *node)
{
	struct slot *slot = slot_of(node);

	if (!slot)
		return;
	if (!node_is_top(node) && (!node->parent || descriptors_are_last_way_to(node)))
		state_note_descriptors();
	quota_set_open_file(node, -1);
	if (slot->is_writable)
		changes_expect_of(node, IN_CLOSE_WRITE);
	fd_drop(&slot->fd);
	slot->node = NULL;
	node->extras.slot = 0;
	first_free = min_u64(first_free, slot - slots);
	while (slot_count && !slots[slot_count - 1].node)
		slot_count--;
}

static bool make_room(void)
{
	while (first_free < slot_count && slots[first_free].node)
		first_free++;
	for (size_t tried = 0; first_free == server.fds_max; tried++) {
		struct node *victim = slots[next_victim++ % server.fds_max].node;

		if (tried == server.fds_max)
			return false;
		if (!victim->opens || !descriptors_are_last_way_to(victim))
			descriptors_drop(victim);
	}
	first_free = min_u64(first_free, slot_count);
	return true;
}

int descriptors_put(struct node *node, int fd, bool is_writable)
{
	if (fd < 0)
		return fd;
	descriptors_drop(node);
	if (!make_room()) {
		close(fd);
		return -ENFILE;
	}
	slots[first_free] = (struct slot){ .node = node, .fd = fd, .is_writable = is_writable };
	node->extras.slot = ++first_free;
	slot_count = max_u64(slot_count, first_free);
	node->may_write |= is_writable;
	if (!node_is_top(node) && !node->parent)
		descriptors_note_unnamed(node);
	changes_poll_soon();
	return fd;
}

void descriptors_note_unnamed(struct node *node)
{
	if (node->extras.slot)
		quota_set_open_file(node, descriptors_peek(node));
	if (node->extras.slot || node->extras.children)
		state_note_descriptors();
}

int descriptors_find(struct node *node, struct stat *st)
{
	const int held = descriptors_peek(node);

	if (held < 0)
		return host_find_node(node, st);

	const int result = host_stat(node_mount(node), held, st);
	return result < 0 ? result : checked(fcntl(held, F_DUPFD_CLOEXEC, 0));
}

int descriptors_get_from(struct node *node, int found, const struct stat *st, bool writes)
{
	const struct slot *slot = slot_of(node);

	if (node->type != DT_REG && (node->type != DT_DIR || writes))
		return node->type == DT_DIR ? -EISDIR : -EINVAL;

	int result = guard_check_read(node, found, st);
	if (result == 0 && writes)
		result = guard_check_write(node, st);
	if (result < 0)
		return result;
	if (slot && slot->is_writable >= writes)
		return slot->fd;
	return descriptors_put(node, host_reopen(found, writes ? O_RDWR : O_RDONLY), writes);
}

int descriptors_get(struct node *node, bool writes)
{
	const struct slot *slot = slot_of(node);
	struct stat st;

	if (slot && slot->is_writable >= writes)
		return slot->fd;

	scoped_fd found = descriptors_find(node, &st);
	return found < 0 ? found : descriptors_get_from(node, found, &st, writes);
}
