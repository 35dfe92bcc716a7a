#include "sandbox/exec/agent_connection.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "base/text.h"

#define OK_LINE_MAX 32
#define REASON_MAX 512

static uint32_t append_strings(struct buffer *buffer, char *const *strings)
{
	uint32_t count = 0;

	for (; strings && strings[count]; count++)
		buffer_append(buffer, strings[count], strlen(strings[count]) + 1);
	return count;
}

int agent_connection_init(struct agent_connection *agent, const struct command_spec *command,
			  struct agent_start start, struct err *e)
{
	const char *dir_and_user[] = { command->dir ?: "/", command->user ?: "", NULL };

	*agent = (struct agent_connection){
		.fd = -1,
		.id = start.id,
		.channel.message_max = AGENT_REPLY_MAX,
		.window = start.window,
		.has_terminal = command->wants_terminal,
		.input = STREAM_INIT,
		.outputs = { STREAM_INIT, STREAM_INIT },
	};
	start.has_terminal = command->wants_terminal;
	start.is_builtin = command->is_builtin;
	start.is_attachment = command->job != NULL;
	buffer_append(&agent->start, &start, sizeof(start));
	if (command->job) {
		buffer_append(&agent->start, command->job, sizeof(*command->job));
		append_strings(&agent->start, (char *[]){ (char *)command->job_note ?: "", NULL });
	}
	append_strings(&agent->start, (char *const *)dir_and_user);
	start.argc = append_strings(&agent->start, command->argv);
	start.env_count = append_strings(&agent->start, command->env);
	memcpy(agent->start.bytes, &start, sizeof(start));
	if (agent->start.len > AGENT_START_MAX)
		return fail(e, "the command line is over %" PRIu64 " MiB; send the data on stdin",
			    AGENT_START_MAX / MiB);
	return 0;
}

void agent_connection_init_for_jobs(struct agent_connection *agent, uint64_t identity)
{
	*agent = (struct agent_connection){
		.fd = -1,
		.identity = identity,
		.channel.message_max = AGENT_REPLY_MAX,
		.is_for_jobs = true,
	};
}

void agent_connection_await_job(struct agent_connection *agent, uint64_t id)
{
	const struct agent_await_job request = { .id = id };

	channel_send(&agent->channel, AGENT_AWAIT_JOB, &request, sizeof(request), NULL);
}

static void disconnect(struct agent_connection *agent)
{
	agent->state = CONNECTION_DOWN;
	fd_drop(&agent->fd);
	channel_clear(&agent->channel);
}

static void flush(struct agent_connection *agent)
{
	/* What the agent sent before it closed is still to be read; the next read then fails. */
	if (!channel_flush(&agent->channel, agent->fd))
		agent->channel.output.len = 0;
}

void agent_connection_release(struct agent_connection *agent)
{
	if (agent->state == CONNECTION_UP && !agent->is_for_jobs) {
		channel_send(&agent->channel, AGENT_RELEASE, NULL, 0, NULL);
		flush(agent);
	}
	disconnect(agent);
}

void agent_connection_free(struct agent_connection *agent)
{
	agent_connection_release(agent);
	buffer_free(&agent->start);
	buffer_free(&agent->mounts);
	buffer_free(&agent->signals);
	buffer_free(&agent->job_ends);
	ring_free(&agent->input.ring);
	for (size_t i = 0; i < ARRAY_SIZE(agent->outputs); i++)
		ring_free(&agent->outputs[i].ring);
}

void agent_connection_connect(struct agent_connection *agent, const char *vsock_path)
{
	struct err ignored;

	agent->fd = unix_connect(vsock_path, &ignored);
	if (agent->fd < 0)
		return;
	agent->state = CONNECTION_CONNECTING;
	buffer_printf(&agent->channel.output, "CONNECT %d\n", AGENT_PORT);
}

static int fail_protocol(struct err *e)
{
	return fail(
		e, "the sandbox's agent broke the protocol; the command may have tampered with it");
}

static int handle_hello(struct agent_connection *agent, struct message *message, struct err *e)
{
	const struct agent_attach attach = { .id = agent->id };
	struct agent_hello hello;
	struct agent_sync sync = { .identity = agent->identity };
	struct iovec mounts = { agent->mounts.bytes, agent->mounts.len };
	const struct iov_cursor rest = { .iov = &mounts, .count = 1, .len = mounts.iov_len };

	if (message->type != AGENT_HELLO ||
	    !message_take(message, &hello.version, sizeof(hello.version)))
		return fail_protocol(e);
	if (hello.version != AGENT_VERSION)
		return fail(
			e,
			"the sandbox's agent speaks version %u, and this release %d; upgrade Wick",
			hello.version, AGENT_VERSION);
	if (!message_take(message, &agent->features, sizeof(agent->features)))
		agent->features = 0; /* from an agent that predates them */
	if (agent->mounts.len && !(agent->features & AGENT_MOUNTS))
		return fail(e, "the sandbox's agent is too old for mounts; make a new sandbox");
	if (getrandom(sync.entropy, sizeof(sync.entropy), 0) < 0)
		return fail_errno(e, "draw entropy for the sandbox");
	sync.realtime_ns = realtime_ns();

	channel_send(&agent->channel, AGENT_SYNC, &sync, sizeof(sync),
		     agent->mounts.len ? &rest : NULL);
	if (agent->is_for_jobs) {
		agent->state = CONNECTION_UP;
		return 0;
	}
	if (agent->start.len)
		channel_send(&agent->channel, AGENT_START, agent->start.bytes, agent->start.len,
			     NULL);
	else
		channel_send(&agent->channel, AGENT_ATTACH, &attach, sizeof(attach), NULL);
	agent->state = CONNECTION_ATTACHING;
	return 0;
}

static int fail_with_refusal(const struct message *message, struct err *e)
{
	char reason[REASON_MAX];
	size_t len = min_u64(message->len, sizeof(reason));

	memcpy(reason, message->bytes, len);
	text_sanitize(reason, len);
	return fail(e, "the sandbox's agent refused: %.*s", (int)len, reason);
}

static int handle_attached(struct agent_connection *agent, struct message *message, struct err *e)
{
	struct agent_attached attached;

	if (message->type == AGENT_REFUSED)
		return fail_with_refusal(message, e);
	if (message->type != AGENT_ATTACHED ||
	    !message_take(message, &attached, sizeof(attached)) ||
	    attached.signals_taken > agent->signals.len)
		return fail_protocol(e);
	buffer_free(&agent->start);
	agent->signals_sent = attached.signals_taken;
	agent->window_is_due = agent->has_terminal;
	stream_resume_sending(&agent->input);
	for (size_t i = 0; i < ARRAY_SIZE(agent->outputs); i++)
		stream_resume_receiving(&agent->outputs[i]);
	agent->state = CONNECTION_UP;
	return 0;
}

static bool is_valid_exit(const struct agent_exited *exited)
{
	return exited->exit_code <= UINT8_MAX && exited->signal <= INT8_MAX &&
	       exited->limit < AGENT_LIMITS && exited->peak_memory <= INT64_MAX;
}

static bool handle_job_end(struct agent_connection *agent, struct message *message)
{
	struct agent_job_end end;

	if (!message_take(message, &end, sizeof(end)) || !is_valid_exit(&end.result))
		return false;
	buffer_append(&agent->job_ends, &end, sizeof(end));
	return true;
}

static bool handle_exit(struct agent_connection *agent, struct message *message)
{
	struct agent_exited exited;

	if (!message_take(message, &exited, sizeof(exited)) || !is_valid_exit(&exited) ||
	    !agent->outputs[0].ended || !agent->outputs[1].ended)
		return false;
	agent->job_ends.len = 0; /* or a guest that repeats the message would fill our memory */
	if (message->len >= sizeof(struct agent_job_end) && !handle_job_end(agent, message))
		return false;
	agent->exited = exited;
	agent->has_exited = true;
	return true;
}

static bool handle_update(struct agent_connection *agent, struct message *message)
{
	struct stream_header header;

	if (agent->is_for_jobs)
		return message->type == AGENT_JOB_ENDED && handle_job_end(agent, message);
	switch (message->type) {
	case MESSAGE_STREAM_DATA:
		return message_take(message, &header, sizeof(header)) &&
		       (header.stream == AGENT_STDOUT || header.stream == AGENT_STDERR) &&
		       stream_take_data(&agent->outputs[header.stream - AGENT_STDOUT], &header,
					message);
	case MESSAGE_STREAM_ACK:
		return message_take(message, &header, sizeof(header)) &&
		       header.stream == AGENT_STDIN && stream_take_ack(&agent->input, &header);
	case AGENT_JOB_INFO:
		return message_take(message, &agent->job_info, sizeof(agent->job_info));
	case AGENT_EXITED:
		return handle_exit(agent, message);
	default:
		return false;
	}
}

static int handle_message(struct agent_connection *agent, struct message *message, struct err *e)
{
	if (agent->state == CONNECTION_AWAITING_HELLO)
		return handle_hello(agent, message, e);
	if (agent->state == CONNECTION_ATTACHING)
		return handle_attached(agent, message, e);
	return handle_update(agent, message) ? 0 : fail_protocol(e);
}

/* The monitor says "OK <port>\n" once the guest has accepted. */
static int skip_ok_line(struct agent_connection *agent, struct err *e)
{
	const struct buffer *input = &agent->channel.input;
	const uint8_t *newline = memchr(input->bytes, '\n', input->len);

	if (!newline)
		return input->len < OK_LINE_MAX ? 0 : fail_protocol(e);
	agent->channel.input_used = newline + 1 - input->bytes;
	agent->state = CONNECTION_AWAITING_HELLO;
	return 0;
}

int agent_connection_receive(struct agent_connection *agent, struct err *e)
{
	struct message message;
	int result = 0;

	if (!channel_receive(&agent->channel, agent->fd)) {
		disconnect(agent);
		return 0;
	}
	if (agent->state == CONNECTION_CONNECTING && skip_ok_line(agent, e) < 0)
		return -1;
	while (agent->state != CONNECTION_CONNECTING &&
	       (result = channel_next(&agent->channel, &message)) > 0) {
		if (handle_message(agent, &message, e) < 0)
			return -1;
	}
	return result < 0 ? fail_protocol(e) : 0;
}

static void queue_updates(struct agent_connection *agent)
{
	while (agent->signals_sent < agent->signals.len) {
		const struct agent_signal signal = {
			.number = agent->signals.bytes[agent->signals_sent++]
		};

		channel_send(&agent->channel, AGENT_SIGNAL, &signal, sizeof(signal), NULL);
	}
	if (agent->window_is_due)
		channel_send(&agent->channel, AGENT_RESIZE, &agent->window, sizeof(agent->window),
			     NULL);
	agent->window_is_due = false;
	for (uint32_t i = 0; i < ARRAY_SIZE(agent->outputs); i++)
		stream_acknowledge(&agent->outputs[i], AGENT_STDOUT + i, &agent->channel);
	stream_send(&agent->input, AGENT_STDIN, &agent->channel);
}

void agent_connection_send(struct agent_connection *agent)
{
	const struct buffer *output = &agent->channel.output;

	do {
		if (!output->len && agent->state == CONNECTION_UP)
			queue_updates(agent);
		if (!output->len)
			return;
		flush(agent);
	} while (!output->len);
}
