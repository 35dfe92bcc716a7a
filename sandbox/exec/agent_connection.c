#include "sandbox/exec/agent_connection.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/unix_socket.h"

#define OK_LINE_MAX 32
#define REASON_MAX 512

static uint32_t append_strings(struct buffer *buffer, char *const *strings)
{
	uint32_t count = 0;

	for (; strings && strings[count]; count++)
		buffer_append(buffer, strings[count], strlen(strings[count]) + 1);
	return count;
}

int agent_connection_init(struct agent_connection *link, const struct command_spec *command,
			  struct agent_window window, struct err *e)
{
	struct agent_start start = {
		.has_terminal = command->wants_terminal,
		.is_builtin = command->is_builtin,
		.is_attachment = command->tap != NULL,
		.window = window,
		.process_max = command->process_max,
		.releases = command->releases,
	};
	const char *place[] = { command->dir ?: "/", command->user ?: "", NULL };

	*link = (struct agent_connection){
		.fd = -1,
		.id = command->id,
		.channel.message_max = AGENT_REPLY_MAX,
		.window = window,
		.has_terminal = command->wants_terminal,
		.input = STREAM_INIT,
		.outputs = { STREAM_INIT, STREAM_INIT },
	};
	if (!link->id && getrandom(&link->id, sizeof(link->id), 0) < 0)
		return fail_errno(e, "choose an id for the command");
	buffer_append(&link->start, &start, sizeof(start));
	if (command->tap) {
		buffer_append(&link->start, command->tap, sizeof(*command->tap));
		append_strings(&link->start, (char *[]){ (char *)command->note ?: "", NULL });
	}
	append_strings(&link->start, (char *const *)place);
	start.id = link->id;
	start.argc = append_strings(&link->start, command->argv);
	start.env_count = append_strings(&link->start, command->env);
	memcpy(link->start.bytes, &start, sizeof(start));
	if (link->start.len > AGENT_START_MAX)
		return fail(e, "the command line is over %" PRIu64 " MiB; send the data on stdin",
			    AGENT_START_MAX / MiB);
	return 0;
}

void agent_connection_init_for_jobs(struct agent_connection *link, uint64_t identity)
{
	*link = (struct agent_connection){
		.fd = -1,
		.identity = identity,
		.channel.message_max = AGENT_REPLY_MAX,
		.is_for_jobs = true,
	};
}

void agent_connection_await_job(struct agent_connection *link, uint64_t id)
{
	const struct agent_await_job request = { .id = id };

	channel_send(&link->channel, AGENT_AWAIT_JOB, &request, sizeof(request), NULL);
}

static void go_down(struct agent_connection *link)
{
	link->state = LINK_DOWN;
	fd_drop(&link->fd);
	channel_clear(&link->channel);
}

static void flush(struct agent_connection *link)
{
	/* What the agent sent before it left is still to be read; the next read then fails. */
	if (!channel_flush(&link->channel, link->fd))
		link->channel.output.len = 0;
}

void agent_connection_free(struct agent_connection *link)
{
	if (link->state == LINK_UP && !link->is_for_jobs) {
		channel_send(&link->channel, AGENT_RELEASE, NULL, 0, NULL);
		flush(link);
	}
	go_down(link);
	buffer_free(&link->start);
	buffer_free(&link->signals);
	buffer_free(&link->job_ends);
	ring_free(&link->input.ring);
	for (size_t i = 0; i < ARRAY_SIZE(link->outputs); i++)
		ring_free(&link->outputs[i].ring);
}

void agent_connection_connect(struct agent_connection *link, const char *vsock_path)
{
	struct err ignored;

	link->fd = unix_connect(vsock_path, &ignored);
	if (link->fd < 0)
		return;
	link->state = LINK_CONNECTING;
	buffer_printf(&link->channel.output, "CONNECT %d\n", AGENT_PORT);
}

static int breach(struct err *e)
{
	return fail(
		e, "the sandbox's agent broke the protocol; the command may have tampered with it");
}

static int take_hello(struct agent_connection *link, struct message *message, struct err *e)
{
	const struct agent_attach attach = { .id = link->id };
	struct agent_hello hello;
	struct agent_sync sync = { .identity = link->identity };

	if (message->type != AGENT_HELLO ||
	    !message_take(message, &hello.version, sizeof(hello.version)))
		return breach(e);
	if (hello.version != AGENT_VERSION)
		return fail(
			e,
			"the sandbox's agent speaks version %u, and this release %d; upgrade Wick",
			hello.version, AGENT_VERSION);
	link->features = message_take(message, &hello.features, sizeof(hello.features)) ?
				 hello.features :
				 0;
	if (getrandom(sync.entropy, sizeof(sync.entropy), 0) < 0)
		return fail_errno(e, "draw entropy for the sandbox");
	sync.realtime_ns = realtime_ns();

	channel_send(&link->channel, AGENT_SYNC, &sync, sizeof(sync), NULL);
	if (link->is_for_jobs) {
		link->state = LINK_UP;
		return 0;
	}
	if (link->start.len)
		channel_send(&link->channel, AGENT_START, link->start.bytes, link->start.len, NULL);
	else
		channel_send(&link->channel, AGENT_ATTACH, &attach, sizeof(attach), NULL);
	link->state = LINK_ATTACHING;
	return 0;
}

static int take_refusal(const struct message *message, struct err *e)
{
	char reason[REASON_MAX];
	size_t len = min_u64(message->len, sizeof(reason));

	memcpy(reason, message->bytes, len);
	text_sanitize(reason, len);
	return fail(e, "the sandbox's agent refused: %.*s", (int)len, reason);
}

static int take_attached(struct agent_connection *link, struct message *message, struct err *e)
{
	struct agent_attached attached;

	if (message->type == AGENT_REFUSED)
		return take_refusal(message, e);
	if (message->type != AGENT_ATTACHED ||
	    !message_take(message, &attached, sizeof(attached)) ||
	    attached.signals_taken > link->signals.len)
		return breach(e);
	buffer_free(&link->start);
	link->signals_sent = attached.signals_taken;
	link->window_is_due = link->has_terminal;
	stream_resume_sending(&link->input);
	for (size_t i = 0; i < ARRAY_SIZE(link->outputs); i++)
		stream_resume_receiving(&link->outputs[i]);
	link->state = LINK_UP;
	return 0;
}

static bool is_possible(const struct agent_exited *exited)
{
	return exited->exit_code <= UINT8_MAX && exited->signal <= INT8_MAX &&
	       exited->limit < AGENT_LIMITS && exited->peak_memory <= INT64_MAX;
}

static bool take_job_end(struct agent_connection *link, struct message *message)
{
	struct agent_job_end end;

	if (!message_take(message, &end, sizeof(end)) || !is_possible(&end.result))
		return false;
	buffer_append(&link->job_ends, &end, sizeof(end));
	return true;
}

static bool take_exit(struct agent_connection *link, struct message *message)
{
	struct agent_exited exited;

	if (!message_take(message, &exited, sizeof(exited)) || !is_possible(&exited) ||
	    !link->outputs[0].ended || !link->outputs[1].ended)
		return false;
	link->job_ends.len = 0; /* or a guest that repeats the message would fill our memory */
	if (message->len >= sizeof(struct agent_job_end) && !take_job_end(link, message))
		return false;
	link->exited = exited;
	link->has_exited = true;
	return true;
}

static bool take_news(struct agent_connection *link, struct message *message)
{
	struct stream_mark mark;

	if (link->is_for_jobs)
		return message->type == AGENT_JOB_ENDED && take_job_end(link, message);
	switch (message->type) {
	case MESSAGE_STREAM_DATA:
		return message_take(message, &mark, sizeof(mark)) &&
		       (mark.stream == AGENT_STDOUT || mark.stream == AGENT_STDERR) &&
		       stream_take_data(&link->outputs[mark.stream - AGENT_STDOUT], &mark, message);
	case MESSAGE_STREAM_ACK:
		return message_take(message, &mark, sizeof(mark)) && mark.stream == AGENT_STDIN &&
		       stream_take_ack(&link->input, &mark);
	case AGENT_JOB_INFO:
		return message_take(message, &link->job_info, sizeof(link->job_info));
	case AGENT_EXITED:
		return take_exit(link, message);
	default:
		return false;
	}
}

static int take(struct agent_connection *link, struct message *message, struct err *e)
{
	if (link->state == LINK_AWAITING_HELLO)
		return take_hello(link, message, e);
	if (link->state == LINK_ATTACHING)
		return take_attached(link, message, e);
	return take_news(link, message) ? 0 : breach(e);
}

/* The monitor says "OK <port>\n" once the guest has accepted. */
static int take_ok_line(struct agent_connection *link, struct err *e)
{
	const struct buffer *input = &link->channel.input;
	const uint8_t *newline = memchr(input->bytes, '\n', input->len);

	if (!newline)
		return input->len < OK_LINE_MAX ? 0 : breach(e);
	link->channel.input_used = newline + 1 - input->bytes;
	link->state = LINK_AWAITING_HELLO;
	return 0;
}

int agent_connection_receive(struct agent_connection *link, struct err *e)
{
	struct message message;
	int result = 0;

	if (!channel_receive(&link->channel, link->fd)) {
		go_down(link);
		return 0;
	}
	if (link->state == LINK_CONNECTING && take_ok_line(link, e) < 0)
		return -1;
	while (link->state != LINK_CONNECTING &&
	       (result = channel_next(&link->channel, &message)) > 0) {
		if (take(link, &message, e) < 0)
			return -1;
	}
	return result < 0 ? breach(e) : 0;
}

static void queue_news(struct agent_connection *link)
{
	while (link->signals_sent < link->signals.len) {
		const struct agent_signal signal = {
			.number = link->signals.bytes[link->signals_sent++]
		};

		channel_send(&link->channel, AGENT_SIGNAL, &signal, sizeof(signal), NULL);
	}
	if (link->window_is_due)
		channel_send(&link->channel, AGENT_RESIZE, &link->window, sizeof(link->window),
			     NULL);
	link->window_is_due = false;
	for (uint32_t i = 0; i < ARRAY_SIZE(link->outputs); i++)
		stream_acknowledge(&link->outputs[i], AGENT_STDOUT + i, &link->channel);
	stream_send(&link->input, AGENT_STDIN, &link->channel);
}

void agent_connection_send(struct agent_connection *link)
{
	const struct buffer *output = &link->channel.output;

	do {
		if (!output->len && link->state == LINK_UP)
			queue_news(link);
		if (!output->len)
			return;
		flush(link);
	} while (!output->len);
}
