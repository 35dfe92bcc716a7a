#include "fs/nodes.h"

#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/fd.h"
#include "fs/changes.h"
#include "fs/descriptors.h"

#define NODES_PER_BUCKET 4

struct table *table;
static size_t table_size, bucket_count;
static uint32_t *buckets;
static uint32_t first_free, used_count; /* the free nodes are linked through next[BY_NAME] */

static uint32_t *bucket_of(enum node_index index, uint64_t key)
{
	return &buckets[index * bucket_count + key % bucket_count];
}

static uint32_t *name_bucket(uint32_t parent, const char *name)
{
	return bucket_of(BY_NAME, XXH64(name, strlen(name), parent));
}

static uint32_t *bucket_for(const struct node *node, enum node_index index)
{
	if (index == BY_NAME)
		return name_bucket(node->parent, node->name);
	return bucket_of(index, index == BY_INODE ? node->ino : (uint64_t)node->extras.watch);
}

static void link_into(struct node *node, enum node_index index)
{
	uint32_t *first = bucket_for(node, index);

	node->extras.next[index] = *first;
	*first = node_index(node);
}

static void unlink_from(struct node *node, enum node_index index)
{
	uint32_t *at = bucket_for(node, index);

	while (*at && *at != node_index(node))
		at = &table->nodes[*at].extras.next[index];
	if (*at)
		*at = node->extras.next[index];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_in_bucket(each, first, index)                               \
	for (struct node *each = &table->nodes[first]; each != table->nodes; \
	     each = &table->nodes[each->extras.next[index]])
/* NOLINTEND(bugprone-macro-parentheses) */

static void add_free(struct node *node)
{
	node->is_used = false;
	node->extras.next[BY_NAME] = first_free;
	first_free = node_index(node);
}

static void clear_indexes(void)
{
	free(buckets);
	buckets = xzalloc(NODE_INDEXES * bucket_count * sizeof(*buckets));
	first_free = used_count = 0;
}

void nodes_reset(void)
{
	/* Another guest, or a damaged save, may have left ids that must not mean other files now.
	 */
	const uint64_t serial = table->header.serial ?: realtime_ns();

	table->header = (struct table_header){ .node_count = NODE_FIRST_FILE, .serial = serial };
	for (uint32_t i = NODE_ROOT; i < NODE_FIRST_MOUNT + server.mount_count; i++) {
		const uint8_t mount = i < NODE_FIRST_MOUNT ? 0 : i - NODE_FIRST_MOUNT;
		const bool is_file = i == NODE_CHANGES ||
				     (i >= NODE_FIRST_MOUNT && server.mounts[mount].is_file);

		table->nodes[i] = (struct node){ .is_used = i != NODE_REMOVED,
						 .mount = mount,
						 .type = is_file ? DT_REG : DT_DIR };
	}
	clear_indexes();
}

static bool is_real(uint32_t index)
{
	return index >= NODE_FIRST_MOUNT && index < table->header.node_count &&
	       table->nodes[index].is_used && !table->nodes[index].target;
}

static bool makes_sense(const struct node *node)
{
	const struct node *target = is_real(node->target) ? &table->nodes[node->target] : NULL;

	return node->mount < server.mount_count &&
	       (!node->target || (target && node->parent && target->mount == node->mount &&
				  target->ino == node->ino));
}

static bool has_sound_name(const struct node *node)
{
	return is_real(node->parent) && node_parent(node)->type == DT_DIR &&
	       node_parent(node)->mount == node->mount && *node->name && !strchr(node->name, '/') &&
	       !node_by_name(node_parent(node), node->name);
}

static void attach(struct node *node, struct node *dir)
{
	node->parent = node_index(dir);
	dir->extras.children++;
	link_into(node, BY_NAME);
}

static void drop_other_names(const struct node *node);

void nodes_index(void)
{
	struct node *first = &table->nodes[NODE_FIRST_FILE];
	struct node *end = &table->nodes[table->header.node_count];

	clear_indexes();
	for (struct node *node = table->nodes; node < end; node++) {
		node->extras = (struct node_extras){ 0 };
		node->name[NAME_MAX] = '\0';
		if (node >= first && !node->target && !makes_sense(node))
			node->is_used = false;
	}
	for (struct node *node = first; node < end; node++) {
		if (node->is_used && node->parent && !has_sound_name(node))
			node->parent = NODE_NONE;
		if (!node->is_used || !makes_sense(node)) {
			add_free(node);
			continue;
		}
		used_count++;
		link_into(node, BY_INODE);
		if (node->parent)
			attach(node, node_parent(node));
	}
	/* A node that is found by any name must have a parent. */
	for (struct node *node = first; node < end; node++) {
		if (node->is_used && !node->parent)
			drop_other_names(node);
	}
}

int nodes_open(struct err *e)
{
	table_size = sizeof(*table) + server.nodes_max * sizeof(struct node);
	bucket_count = server.nodes_max / NODES_PER_BUCKET;
	if (ftruncate(server.table_fd, (off_t)table_size) < 0)
		return fail_errno(e, "make its table");
	table = mmap(NULL, table_size, PROT_READ | PROT_WRITE, MAP_SHARED, server.table_fd, 0);
	return table == MAP_FAILED ? fail_errno(e, "map its table") : 0;
}

void nodes_close(void)
{
	munmap(table, table_size);
	free(buckets);
	buckets = NULL;
}

struct node *node_by_id(uint64_t id)
{
	struct node *node =
		&table->nodes[(uint32_t)id < table->header.node_count ? (uint32_t)id : 0];

	return node->is_used && !node->target && node->generation == id >> 32 ? node : NULL;
}

static void swap_names(struct node *a, struct node *b)
{
	const struct node was = *a;

	if (a->parent)
		unlink_from(a, BY_NAME);
	unlink_from(b, BY_NAME);
	a->parent = b->parent;
	memcpy(a->name, b->name, sizeof(a->name));
	b->parent = was.parent;
	memcpy(b->name, was.name, sizeof(b->name));
	link_into(a, BY_NAME);
	if (b->parent)
		link_into(b, BY_NAME);
}

void node_swap_names(struct node *a, struct node *b)
{
	if (a != b)
		swap_names(a, b);
}

struct node *node_by_name(const struct node *dir, const char *name)
{
	for_each_in_bucket(node, *name_bucket(node_index(dir), name), BY_NAME)
	{
		if (node->parent != node_index(dir) || strcmp(node->name, name) != 0)
			continue;
		if (!node->target)
			return node;

		struct node *target = &table->nodes[node->target];
		if (target->parent)
			swap_names(target, node);
		return target;
	}
	return NULL;
}

struct node *node_by_inode(const struct mount *mount, const struct stat *st)
{
	for_each_in_bucket(node, *bucket_of(BY_INODE, st->st_ino), BY_INODE)
	{
		if (!node->target && node->parent && node_mount(node) == mount &&
		    node->dev == st->st_dev && node_matches(node, st))
			return node;
	}
	return NULL;
}

struct node *node_unnamed_by_inode(const struct stat *st, const struct node *after)
{
	const uint32_t first = after ? after->extras.next[BY_INODE] :
				       *bucket_of(BY_INODE, st->st_ino);

	for_each_in_bucket(node, first, BY_INODE)
	{
		if (!node->parent && node_matches(node, st))
			return node;
	}
	return NULL;
}

struct node *node_by_watch(int watch, const struct node *after)
{
	const uint32_t first = after ? after->extras.next[BY_WATCH] : *bucket_of(BY_WATCH, watch);

	for_each_in_bucket(node, first, BY_WATCH)
	{
		if (node->extras.watch == watch)
			return node;
	}
	return NULL;
}

static struct node *other_name_of(const struct node *node)
{
	for_each_in_bucket(other, *bucket_of(BY_INODE, node->ino), BY_INODE)
	{
		if (other->target == node_index(node))
			return other;
	}
	return NULL;
}

char *node_path(const struct node *node)
{
	size_t size = 0;

	if (node_is_top(node))
		return xstrdup(".");
	for (const struct node *at = node; !node_is_top(at); at = node_parent(at)) {
		size += strlen(at->name) + 1;
		if (!at->parent || size > NODE_PATH_MAX)
			return NULL;
	}

	char *path = xrealloc(NULL, size), *end = path + size - 1;
	*end = '\0';
	for (const struct node *at = node; at && !node_is_top(at); at = node_parent(at)) {
		const size_t len = strlen(at->name);

		end = memcpy(end - len, at->name, len);
		if (end > path)
			*--end = '/';
	}
	return path;
}

/* Device numbers change when the host reboots, so they are no part of a file's identity. */
bool node_matches(const struct node *node, const struct stat *st)
{
	return node->type == IFTODT(st->st_mode) && (node->ino == st->st_ino || node_is_top(node));
}

bool nodes_are_scarce(void)
{
	return used_count > (server.nodes_max - NODE_FIRST_FILE) / 8 * 7;
}

static void set_name(struct node *node, const char *name)
{
	const size_t len = strnlen(name, NAME_MAX);

	memcpy(node->name, name, len);
	node->name[len] = '\0';
}

/* A killed server leaves a node either whole or unused. */
static struct node *add(const struct node *content, struct node *dir, const char *name)
{
	const uint32_t index = first_free ?: table->header.node_count;

	if (index == server.nodes_max)
		return NULL;

	struct node *node = &table->nodes[index];
	if (first_free)
		first_free = node->extras.next[BY_NAME];
	*node = *content;
	node->generation = ++table->header.serial;
	node->mount = dir->mount;
	set_name(node, name);
	attach(node, dir);
	link_into(node, BY_INODE);
	__atomic_store_n(&node->is_used, true, __ATOMIC_RELEASE);
	table->header.node_count = max_u64(table->header.node_count, index + 1);
	used_count++;
	return node;
}

struct node *node_add(struct node *dir, const char *name, const struct stat *st)
{
	return add(
		&(struct node){ .dev = st->st_dev, .ino = st->st_ino, .type = IFTODT(st->st_mode) },
		dir, name);
}

bool node_add_name(struct node *node, struct node *dir, const char *name)
{
	struct node *other = add(&(struct node){ .target = node_index(node), .ino = node->ino },
				 dir, name);

	if (other)
		swap_names(node, other);
	return other;
}

/* Leaves the parent to the caller, who may still need it. */
static struct node *detach(struct node *node)
{
	struct node *dir = node_parent(node);

	if (dir) {
		unlink_from(node, BY_NAME);
		dir->extras.children--;
		node->parent = NODE_NONE;
	}
	return dir;
}

static struct node *discard(struct node *node)
{
	struct node *dir = detach(node);

	unlink_from(node, BY_INODE);
	add_free(node);
	used_count--;
	return dir;
}

static void drop_other_names(const struct node *node)
{
	for (struct node *other; (other = other_name_of(node));)
		node_release(discard(other));
}

void node_set_inode(struct node *node, const struct stat *st)
{
	node->dev = st->st_dev;
	if (node->ino == st->st_ino)
		return;
	if (node_is_top(node)) {
		node->ino = st->st_ino;
		return;
	}
	drop_other_names(node);
	unlink_from(node, BY_INODE);
	node->ino = st->st_ino;
	link_into(node, BY_INODE);
}

void node_set_watch(struct node *node, int watch)
{
	if (node->extras.watch)
		unlink_from(node, BY_WATCH);
	node->extras.watch = watch;
	if (watch)
		link_into(node, BY_WATCH);
}

void node_rename(struct node *node, struct node *dir, const char *name)
{
	struct node *old_dir = node_parent(node);

	/* It keeps a parent throughout, in case the server is killed. */
	unlink_from(node, BY_NAME);
	old_dir->extras.children--;
	set_name(node, name);
	attach(node, dir);
	node_release(old_dir);
}

void node_unname(struct node *node)
{
	struct node *other = other_name_of(node);

	if (other && node->parent) {
		swap_names(node, other);
		node_release(discard(other));
		return;
	}

	struct node *dir = detach(node);
	node->is_own = false;
	changes_unwatch(node);
	descriptors_note_unnamed(node);
	node_release(node);
	node_release(dir);
}

void node_release(struct node *node)
{
	while (node && node->is_used && !node_is_top(node) && !node->lookups && !node->opens &&
	       !node->extras.children && !node->is_own) {
		changes_unwatch(node);
		descriptors_drop(node);
		drop_other_names(node);
		node = discard(node);
	}
}
