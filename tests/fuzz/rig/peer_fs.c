/* A virtio-fs device and its server. The bytes of a request or a reply follow from its length. */
#include "tests/fuzz/rig/peer_fs.h"

#include <sys/socket.h>

#include "base/net/fs_frame.h"
#include "devices/fs/fs.h"
#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

#define QUEUES 2
#define HELD_MAX (QUEUES * VIRTQ_SIZE_MAX)

static struct fs_config config;
static bool replies_are_known;
static uint8_t pattern[DRIVER_BUFFER_MAX + UINT8_MAX];

static struct server {
	int fd;
	struct buffer input, output;
	struct fs_frame held[HELD_MAX];
	size_t held_count;
} server = { .fd = -1 };

static const uint8_t *bytes_of(size_t len)
{
	return pattern + (uint8_t)len;
}

static void keep_config(const void *given)
{
	config = *(const struct fs_config *)given;
	replies_are_known = true;
	for (size_t i = pattern[1] ? sizeof(pattern) : 0; i < sizeof(pattern); i++)
		pattern[i] = i;
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return fs_create(&config);
}

static void end_server(void)
{
	fd_drop(&server.fd);
	buffer_free(&server.input);
	buffer_free(&server.output);
	server = (struct server){ .fd = -1 };
}

static void start_server(void)
{
	int pair[2];

	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	shrink_send_buffer(pair[0]);
	require_ok(fs_connect(driver.dev, "fd:0",
			      &(struct passed_fds){ .fds = { pair[0] }, .count = 1 }, &last_error));
	close(pair[0]);
	end_server();
	server.fd = pair[1];
}

static void request(struct input *in)
{
	const unsigned queue = take_u8(in) % QUEUES;
	const size_t len = take_number(in) % DRIVER_BUFFER_MAX;

	driver_offer(queue, bytes_of(len), len, take_number(in));
}

static void answered(unsigned queue, const struct answer *answer)
{
	require(!replies_are_known ||
		memcmp(answer->bytes, bytes_of(answer->written), answer->written) == 0);
}

static void hold(const struct fs_frame *frame, const uint8_t *bytes)
{
	require(frame->tag < HELD_MAX && frame->reply_len <= FS_FRAME_MAX);
	require(!driver.is_honest || memcmp(bytes, bytes_of(frame->len), frame->len) == 0);
	for (size_t i = 0; replies_are_known && i < server.held_count; i++)
		require(server.held[i].tag != frame->tag);
	if (server.held_count < HELD_MAX)
		server.held[server.held_count++] = *frame;
}

/* This and write_replies() return whether they moved any bytes. */
static bool read_requests(void)
{
	struct buffer *input = &server.input;
	const ssize_t got = recv(server.fd, buffer_reserve(input, 64 * KiB), 64 * KiB, 0);
	struct fs_frame frame;

	input->len += got > 0 ? got : 0;
	for (; input->len >= sizeof(frame); buffer_consume(input, sizeof(frame) + frame.len)) {
		memcpy(&frame, input->bytes, sizeof(frame));
		require(frame.len <= FS_FRAME_MAX);
		if (input->len < sizeof(frame) + frame.len)
			break;
		hold(&frame, input->bytes + sizeof(frame));
	}
	return got > 0;
}

static bool write_replies(uint64_t len_max)
{
	const ssize_t sent = send(server.fd, server.output.bytes,
				  min_u64(server.output.len, len_max), 0);

	if (sent > 0)
		buffer_consume(&server.output, sent);
	return sent > 0;
}

static void add_frame(struct fs_frame frame, const uint8_t *bytes)
{
	buffer_append(&server.output, &frame, sizeof(frame));
	buffer_append(&server.output, bytes, frame.len);
}

/* The last @tail_len bytes go first, in a frame of their own. */
static void reply(size_t index, uint64_t len, uint64_t tail_len)
{
	const struct fs_frame asked = server.held[index];

	server.held[index] = server.held[--server.held_count];
	len = min_u64(len, min_u64(asked.reply_len, DRIVER_BUFFER_MAX));

	const uint32_t cut = len - min_u64(len, tail_len);
	if (cut < len)
		add_frame((struct fs_frame){ .tag = asked.tag,
					     .len = len - cut,
					     .offset = cut,
					     .reply_len = FS_FRAME_MORE },
			  bytes_of(len) + cut);
	add_frame((struct fs_frame){ .tag = asked.tag, .len = cut, .reply_len = len },
		  bytes_of(len));
}

static void forge(struct input *in)
{
	struct fs_frame frame = { .tag = take_number(in) };

	frame.len = take_number(in);
	frame.offset = take_number(in);
	frame.reply_len = take_number(in);
	buffer_append(&server.output, &frame, sizeof(frame));
	buffer_append(&server.output, pattern, min_u64(frame.len, 4 * KiB));
	replies_are_known = false;
}

static void act_as_host(struct input *in)
{
	const uint8_t choice = take_u8(in) % SERVER_STEPS;

	if (choice == SERVER_READ) {
		read_requests();
	} else if (choice == SERVER_REPLY) {
		const uint8_t index = take_u8(in);
		const uint64_t len = take_number(in), tail_len = take_number(in);

		if (server.held_count)
			reply(index % server.held_count, len, tail_len);
	} else if (choice == SERVER_WRITE) {
		write_replies(take_number(in) ?: UINT64_MAX);
	} else if (choice == SERVER_FORGE) {
		forge(in);
	} else if (choice == SERVER_END) {
		end_server();
	} else {
		start_server();
	}
}

/* Whatever earlier servers have done, a new one gets each request that has no reply. */
static void answer_all(void)
{
	if (!driver.is_honest)
		return;
	faults_reset();
	start_server();
	do {
		while (server.held_count)
			reply(0, 8, 0);
		session_settle();
	} while (write_replies(UINT64_MAX) || read_requests());
}

const struct peer fs_peer = {
	.open = keep_config,
	.create = create,
	.request = request,
	.answered_queues = BIT(QUEUES) - 1,
	.attached = start_server,
	.answered = answered,
	.act_as_host = act_as_host,
	.answer_all = answer_all,
	.close = end_server,
};
