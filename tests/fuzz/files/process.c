#include "tests/fuzz/files/process.h"

#include <setjmp.h>
#include <sys/socket.h>
#include <xxhash.h>

#include "base/net/unix_socket.h"
#include "fs/keeper.h"
#include "fs/nodes.h"
#include "tests/fuzz/files/audit.h"
#include "tests/fuzz/files/calls.h"
#include "tests/fuzz/files/guest.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/keeper.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/files/slow_calls.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

#define TURNS_MAX 1000
#define VOLUME_SIZE (24 * VOLUME_BLOCK)
/* As in docs/formats.md. */
#define TABLE_LEN_AT 16
#define CHECKSUM_AT 24
#define HEADER_SIZE 32

static struct process {
	uint8_t options;
	int table_fd, usage_fd, saved_fd, store[2];
	bool is_killed, is_damaged;
	/* As they were at the kill */
	struct buffer table_start, queue, nodes;
	struct volume_usage usage;
} process;
static jmp_buf when_idle;

static struct volume_usage read_usage(void)
{
	struct volume_usage usage;

	require_ok(pread_all(process.usage_fd, &usage, sizeof(usage), 0));
	return usage;
}

static void start(void)
{
	server = (struct server){
		.control_fd = fake_keeper_connect(),
		.requests_fd = guest_connect(),
		.table_fd = process.table_fd,
		.store_in_fd = process.store[0],
		.store_out_fd = process.store[1],
		.saved_fd = process.saved_fd,
		.reserve_fd = -1,
		.root = host_sources(),
		.own_fds = "/proc/self/fd",
		.nodes_max = NODE_FIRST_FILE + (process.options & FEW_NODES ? 8 : 200),
		.fds_max = process.options & FEW_FDS ? 2 : 16,
		.boot_id = 1,
		.has_secrets = process.options & HAS_SECRETS,
		.excludes = EXCLUDES,
		.includes = INCLUDES,
		.mounts = { [LIVE] = { .title = "/project" },
			    [READ_ONLY] = { .title = "/data", .is_read_only = true },
			    [ONE_FILE] = { .title = "/notes", .is_file = true },
			    [VOLUME] = { .title = "cache",
					 .is_volume = true,
					 .usage_fd = process.usage_fd } },
		.mount_count = MOUNTS,
	};
	inotify_reset(!(process.options & NO_INOTIFY));
	calls_pause_interruption(true);
	calls_watch(true);
	require_ok(server_open(&last_error));
	require_ok(keeper_watch(&last_error));
	calls_watch(false);
	calls_pause_interruption(false);
	guest_send_again();
}

static void stop(void)
{
	server_close();
	fd_drop(&server.control_fd);
	fd_drop(&server.requests_fd);
	fake_keeper_disconnect();
	guest_disconnect();
}

static void open_table(void)
{
	process.table_fd = file_holding("", 0);
	require_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, process.store));
}

static void close_table(void)
{
	fd_drop(&process.table_fd);
	fd_drop(&process.store[0]);
	fd_drop(&process.store[1]);
	fd_drop(&process.saved_fd);
}

void process_begin(uint8_t options)
{
	const struct volume_usage usage = { .magic = VOLUME_MAGIC,
					    .version = VOLUME_VERSION,
					    .size_max = VOLUME_SIZE };

	process = (struct process){ .options = options,
				    .usage_fd = file_holding(&usage, sizeof(usage)),
				    .saved_fd = -1 };
	fake_keeper_set_refusals(0);
	open_table();
	start();
}

void process_end(void)
{
	stop();
	close_table();
	fd_drop(&process.usage_fd);
}

void process_kill(void)
{
	if (process.is_killed)
		return;
	process.is_killed = true;
	process.usage = read_usage();
	buffer_append(&process.table_start, table,
		      sizeof(table->header) + server.fds_max * sizeof(*table->holders));
	buffer_append(&process.queue, table->queue,
		      min_u64(table->header.queue_end, QUEUE_SIZE - 1) + 1);
	buffer_append(&process.nodes, table->nodes, server.nodes_max * sizeof(*table->nodes));
}

bool process_is_killed(void)
{
	return process.is_killed;
}

bool process_has_sound_state(void)
{
	return !process.is_damaged;
}

static void put_back(struct buffer *part, off_t offset)
{
	require_ok(pwrite_all(process.table_fd, part->bytes, part->len, offset));
	buffer_free(part);
}

static void replace_killed(void)
{
	stop();
	require_ok(pwrite_all(process.usage_fd, &process.usage, sizeof(process.usage), 0));
	put_back(&process.table_start, 0);
	put_back(&process.queue, offsetof(struct table, queue));
	put_back(&process.nodes, offsetof(struct table, nodes));
	process.is_killed = false;
	start();
}

static void audit_changes(bool is_idle)
{
	static unsigned changed;

	changed |= calls_take_changed_mounts();
	if ((changed & BIT(LIVE)) && !process.is_damaged)
		audit_live_folder();
	changed &= ~BIT(LIVE);
	if (!is_idle)
		return;
	if ((changed & BIT(VOLUME)) && !process.is_damaged) {
		const struct volume_usage usage = read_usage();

		audit_volume(&usage);
	}
	changed = 0;
}

void process_before_host_change(void)
{
	audit_changes(false);
}

void process_after_host_change(void)
{
	audit_accept();
}

/* A node that nothing refers to would never be freed. */
static void require_sound_table(void)
{
	uint32_t children = 0, names = 0;

	for (uint32_t i = NODE_FIRST_MOUNT; i < table->header.node_count; i++) {
		const struct node *node = &table->nodes[i];

		if (!node->is_used)
			continue;
		children += node->extras.children;
		names += node->parent != NODE_NONE;
		require(!node->parent || node_parent(node)->is_used);
		require(!node->target || table->nodes[node->target].is_used);
		require(node_is_top(node) || node->target || node->lookups || node->opens ||
			node->extras.children || node->is_own || process.is_damaged);
	}
	require(children == names);
}

void process_settle(void)
{
	for (int turns = 0, due = 1; due; require(++turns < TURNS_MAX)) {
		calls_watch(true);
		due = loop_turn(&server.loop, 0);
		calls_watch(false);
		guest_receive();
		if (process.is_killed) {
			replace_killed();
			due = 1;
		}
	}
	audit_changes(true);
	require_sound_table();
}

static void damage(int fd, struct input *in)
{
	const uint64_t size = file_size(fd);
	scoped_heap uint8_t *file = xzalloc(size);
	uint64_t table_len;

	require_ok(pread_all(fd, file, size, 0));
	/* The nodes of files are near the end, and the lock holders near the start. */
	for (int count = 1 + take_u8(in) % DAMAGED_BYTES_MAX; count; count--) {
		const uint64_t at = take_number(in);

		file[at % 2 ? at / 2 % size : size - 1 - at / 2 % size] = take_u8(in);
	}
	memcpy(&table_len, file + TABLE_LEN_AT, sizeof(table_len));

	const uint64_t checksum = XXH64(file + HEADER_SIZE, min_u64(table_len, size - HEADER_SIZE),
					0);
	memcpy(file + CHECKSUM_AT, &checksum, sizeof(checksum));
	require_ok(pwrite_all(fd, file, size, 0));
	require_ok(ftruncate(fd, (off_t)(size - min_u64(take_number(in), size))));
	process.is_damaged = true;
}

void process_save(struct input *in)
{
	const uint8_t then = take_u8(in) % AFTER_SAVES;
	scoped_fd file = file_holding("", 0);

	fake_keeper_ask_to_save(file);
	calls_watch(true);
	if (!setjmp(when_idle))
		keeper_serve();
	calls_watch(false);
	guest_receive();
	if (then == AND_GO_ON || process.is_killed || !fake_keeper_has_saved())
		return;
	stop();
	close_table();
	if (then == AND_DAMAGE)
		damage(file, in);
	process.saved_fd = fd_take(&file);
	open_table();
	start();
}

/* Only keeper_serve() waits, and it holds nothing that the jump could leak. */
WRAP(int, loop_turn, struct loop *loop, int timeout_ms)
{
	const int due = REAL(loop_turn)(loop, 0);

	if (!due && timeout_ms)
		longjmp(when_idle, 1);
	return due;
}

WRAP(ssize_t, unix_receive, int fd, void *buffer, size_t len, struct passed_fds *passed)
{
	if (fd != server.control_fd)
		return REAL(unix_receive)(fd, buffer, len, passed);

	const bool was_watching = calls_watch(false);
	fake_keeper_answer();
	calls_watch(was_watching);

	const ssize_t got = REAL(unix_receive)(fd, buffer, len, passed);
	require(got > 0); /* or else the server would wait for ever */
	return got;
}

/* A killed server leaves the stored descriptors as they are. */
WRAP(ssize_t, unix_send, int fd, const void *bytes, size_t len, const int *fds, size_t count)
{
	return process.is_killed && fd == process.store[0] ?
		       -1 :
		       REAL(unix_send)(fd, bytes, len, fds, count);
}

WRAP(ssize_t, read, int fd, void *bytes, size_t len)
{
	return process.is_killed && fd == process.store[1] ? -1 : REAL(read)(fd, bytes, len);
}

/* Files age as the input lets time pass. */
WRAP(uint64_t, realtime_ns, void)
{
	return REAL(realtime_ns)() + monotonic_ns() - CLOCK_START_NS;
}
