/* What an agent sends to the host, across any number of connections. */
#include <sys/socket.h>

#include "sandbox/exec/agent_connection.h"
#include "tests/fuzz/rig/fuzz.h"

#define BUFFERED_MAX (4 * AGENT_REPLY_MAX)

enum step { RAW, MESSAGE, MARK, DRAIN, FEED, SIGNAL, HANG_UP, STEPS };

static struct agent_connection link_;
static int agent_fd = -1;

static void reconnect(void)
{
	int ends[2];

	fd_drop(&agent_fd);
	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	link_.fd = ends[0];
	link_.state = CONNECTION_CONNECTING;
	agent_fd = ends[1];
}

static void compose(struct input *in, enum step step, struct channel *out)
{
	static const uint8_t filler[2 * AGENT_REPLY_MAX];
	const uint32_t type = step == RAW ? 0 : take_u8(in) % 32;

	if (step == MARK) {
		struct stream_header mark = { .stream = take_u8(in) % 4 };

		mark.is_last = take_u8(in) & 1;
		mark.position = take_number(in);

		const size_t len = take_number(in) % sizeof(filler);
		channel_send(out, type, &mark, sizeof(mark),
			     &(struct iov_cursor){ .iov = &(struct iovec){ (void *)filler, len },
						   .count = 1,
						   .len = len });
		return;
	}

	const struct input bytes = take_bytes(in, take_u8(in));
	if (step == RAW)
		buffer_append(&out->output, bytes.at, bytes.len);
	else
		channel_send(out, type, bytes.at, bytes.len, NULL);
}

/* Returns false after a breach, which ends the command. */
static bool tell(struct input *in, enum step step)
{
	struct channel out = { 0 };
	bool goes_on = true;

	compose(in, step, &out);
	for (size_t left = out.output.len / AGENT_REPLY_MAX + 1; goes_on && left--;) {
		require(channel_flush(&out, agent_fd));
		goes_on = accepted(agent_connection_receive(&link_, &last_error));
	}
	channel_clear(&out);
	return goes_on;
}

static bool take_step(struct input *in)
{
	const enum step step = take_u8(in) % STEPS;
	struct ring *ring = &link_.outputs[step == DRAIN && take_u8(in) & 1].ring;

	if (step == DRAIN) {
		ring->start += min_u64(take_number(in), ring_used(ring));
	} else if (step == FEED) {
		(void)!ring_append(&link_.input.ring, "input", 5);
	} else if (step == SIGNAL) {
		buffer_append_u8(&link_.signals, take_u8(in));
	} else if (step == HANG_UP) {
		fd_drop(&agent_fd);
		while (link_.state != CONNECTION_DOWN) {
			if (!accepted(agent_connection_receive(&link_, &last_error)))
				return false;
		}
		reconnect();
	} else {
		return tell(in, step);
	}
	return true;
}

void fuzz_one(struct input *in)
{
	const struct command_spec command = { .argv = (char *[]){ "true", NULL } };

	require_ok(agent_connection_init(&link_, &command, (struct agent_start){ .id = 1 },
					 &last_error));
	reconnect();
	while (in->len && take_step(in)) {
		agent_connection_send(&link_);
		require(link_.channel.input.len <= BUFFERED_MAX &&
			link_.channel.output.len <= BUFFERED_MAX);
		require(ring_used(&link_.input.ring) <= STREAM_WINDOW &&
			ring_used(&link_.outputs[0].ring) <= STREAM_WINDOW &&
			ring_used(&link_.outputs[1].ring) <= STREAM_WINDOW);
		require(link_.exited.exit_code <= UINT8_MAX && link_.exited.limit < AGENT_LIMITS);
	}
	agent_connection_free(&link_);
	fd_drop(&agent_fd);
}

#define HANDSHAKE RAW, 3, 'O', 'K', '\n', MESSAGE, AGENT_HELLO, 4, AGENT_VERSION, 0, 0, 0
#define ZEROS 0, 0, 0, 0, 0, 0, 0, 0
#define ATTACHED HANDSHAKE, MESSAGE, AGENT_ATTACHED, 8, ZEROS
#define DATA(stream, is_last, ...) MARK, MESSAGE_STREAM_DATA, stream, is_last, __VA_ARGS__

void write_seeds(void)
{
	SEED(ATTACHED, DATA(1, 1, 0, 5), DATA(2, 1, 0, 0), MESSAGE, AGENT_EXITED, 24, ZEROS, ZEROS,
	     ZEROS);
	SEED(ATTACHED, FEED, SIGNAL, 2, DATA(1, 0, 0, NUMBER(60000)), HANG_UP, ATTACHED,
	     DATA(1, 0, 100, NUMBER(65000)), DRAIN, 0, NUMBER(65000), MARK, MESSAGE_STREAM_ACK, 0,
	     0, 5, 0);
	SEED(HANDSHAKE, MESSAGE, AGENT_REFUSED, 3, 'n', 'o', 0x1b);
}
