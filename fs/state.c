#include "fs/state.h"

#include "base/net/unix_socket.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/host_files.h"
#include "fs/locks.h"
#include "fs/prefetch.h"
#include "fs/replay.h"
#include "fs/retries.h"
#include "fs/state_file.h"

/* A message in the store has one of these for each descriptor that it carries. */
struct label {
	uint32_t node, holder; /* the second is 1 + an index, or 0 for the node's own descriptor */
	uint64_t generation_or_handle;
};

struct batch {
	struct label labels[PASSED_FDS_MAX];
	struct passed_fds fds;
};

static size_t stored_batches;
static bool has_changed;
static const struct node *to_be_removed;

void state_note_descriptors(void)
{
	has_changed = true;
}

static void send_batch(struct batch *batch)
{
	const size_t count = batch->fds.count;

	if (count && unix_send(server.store_in_fd, batch->labels, count * sizeof(struct label),
			       batch->fds.fds, count) > 0)
		stored_batches++;
	batch->fds.count = 0;
}

static void add_to_batch(struct batch *batch, struct label label, int fd)
{
	batch->labels[batch->fds.count] = label;
	batch->fds.fds[batch->fds.count++] = fd;
	if (batch->fds.count == PASSED_FDS_MAX)
		send_batch(batch);
}

/* The new messages go in before the old ones come out, so a kill at any moment loses nothing. */
void state_store_descriptors(void)
{
	size_t outdated = stored_batches, cursor = 0;

	if (!has_changed)
		return;

	struct batch batch = { 0 };
	has_changed = false;
	for (uint32_t i = 0; i < table->header.holder_count; i++) {
		const struct lock_holder *holder = &table->holders[i];

		if (locks_descriptor(i) >= 0)
			add_to_batch(&batch,
				     (struct label){ .node = holder->node,
						     .holder = i + 1,
						     .generation_or_handle = holder->handle },
				     locks_descriptor(i));
	}
	for (const struct node *node; (node = descriptors_next(&cursor));) {
		if (node == to_be_removed || descriptors_are_last_way_to(node))
			add_to_batch(&batch,
				     (struct label){ .node = node_index(node),
						     .generation_or_handle = node->generation },
				     descriptors_peek(node));
	}
	send_batch(&batch);
	for (; outdated; outdated--, stored_batches--)
		(void)!read(server.store_out_fd, batch.labels, sizeof(batch.labels));
}

void state_store_before_removal(const struct node *node)
{
	to_be_removed = node;
	has_changed = true;
	state_store_descriptors();
	to_be_removed = NULL;
	has_changed = true;
}

static void adopt(const struct label *label, int fd)
{
	const size_t index = label->holder - 1;
	struct node *node = node_by_id(label->generation_or_handle << 32 | label->node);
	scoped_fd owned = fd;

	if (!label->holder && node && node->opens)
		(void)!descriptors_put(node, fd_take(&owned),
				       (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR);
	else if (index < table->header.holder_count && table->holders[index].node == label->node &&
		 table->holders[index].handle == label->generation_or_handle)
		locks_adopt(index, fd_take(&owned));
}

static void take_stored_descriptors(void)
{
	struct batch batch = { 0 };

	while (unix_receive(server.store_out_fd, batch.labels, sizeof(batch.labels), &batch.fds) >
	       0) {
		for (size_t i = 0; i < batch.fds.count; i++)
			adopt(&batch.labels[i], batch.fds.fds[i]);
		batch.fds.count = 0;
	}
	has_changed = true;
	state_store_descriptors();
}

/* A source that was copied, or restored from a backup, has the same names with other numbers. */
static void follow_copied_sources(void)
{
	bool is_copy[FS_MOUNTS_MAX] = { false };
	struct stat st;

	for_each_node(node)
	{
		if (!node_is_top(node) && !is_copy[node->mount])
			continue;

		scoped_heap char *path = node_path(node);
		scoped_fd fd = path ? host_find(node_mount(node), path, &st) : -1;
		if (fd < 0 || node->type != IFTODT(st.st_mode))
			continue;
		is_copy[node->mount] |= node_is_top(node) && node->ino != st.st_ino;
		node_set_inode(node, &st);
	}
}

void state_restore(void)
{
	const struct table_header *header = &table->header;
	const bool replaces_server = header->is_whole && header->node_count >= NODE_FIRST_FILE &&
				     header->node_count <= server.nodes_max &&
				     header->holder_count <= LOCK_HOLDERS_MAX;

	stored_batches = 0;
	if (replaces_server) {
		nodes_index();
		take_stored_descriptors();
		for (size_t i = 0; i < server.mount_count; i++)
			server.mounts[i].has_changed = true;
	} else if (!state_file_load(server.saved_fd)) {
		table->header.is_whole = true;
		return;
	}
	table->header.is_whole = true;
	/* A killed server may have made a node that the guest never got. */
	for_each_node(node) node_release(node);
	follow_copied_sources();
	locks_restore();
	state_store_descriptors();
	replay_restore();
	changes_rescan_soon();
}

void state_reset(void)
{
	prefetch_reset();
	locks_reset();
	retries_clear();
	replay_close();
	for_each_node(node)
	{
		descriptors_drop(node);
		changes_unwatch(node);
	}
	nodes_reset();
	table->header.is_whole = true;
}

int state_save(int fd, struct err *e)
{
	changes_collect();
	return state_file_save(fd, e);
}
