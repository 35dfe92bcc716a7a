/* Any call into libssh may run the callbacks of any channel, so those only take notes. */
#include "cli/ssh/channel.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/print.h"
#include "proto/ssh_helper.h"

#define CHUNK_SIZE (64 * KiB)
#define INPUT_MAX (256 * KiB) /* and then the window of up to 2 MiB that libssh has granted */
#define REASON_MAX KiB
#define HANG_UP_NS (2 * NS_PER_S) /* for a session's command to act on its SIGHUP */
#define LINGER_NS (60 * NS_PER_S) /* for a server to read what a closed forward has sent */

/* libssh shows us again whatever we have left with it. */
static int on_data(ssh_session session, ssh_channel ssh, void *data, uint32_t len, int is_stderr,
		   void *context)
{
	struct client_channel *channel = context;
	const uint32_t held = channel->input_held;

	if (is_stderr)
		return (int)len;
	if (!channel->input_is_closed)
		buffer_append(&channel->input, (char *)data + held, len - held);
	channel->input_held = channel->input.len > INPUT_MAX ? len : 0;
	return (int)(len - channel->input_held);
}

static void on_eof(ssh_session session, ssh_channel ssh, void *context)
{
	((struct client_channel *)context)->input_has_ended = true;
}

static void on_close(ssh_session session, ssh_channel ssh, void *context)
{
	((struct client_channel *)context)->is_closed_by_client = true;
}

static void on_signal(ssh_session session, ssh_channel ssh, const char *name, void *context)
{
	for (int signal = 1; signal < SIGRTMIN; signal++) {
		if (strcmp(sigabbrev_np(signal) ?: "", name) == 0)
			guest_command_signal(&((struct client_channel *)context)->command, signal);
	}
}

static struct client_channel *channel_new(ssh_message request, struct sandbox *sandbox,
					  const char *user)
{
	struct client_channel *channel = xzalloc(sizeof(*channel));

	*channel = (struct client_channel){
		.command = guest_command_make(sandbox, user),
		.opening = request,
		.callbacks = { .size = sizeof(channel->callbacks),
			       .userdata = channel,
			       .channel_data_function = on_data,
			       .channel_eof_function = on_eof,
			       .channel_close_function = on_close,
			       .channel_signal_function = on_signal },
	};
	return channel;
}

static void answer_opening(struct client_channel *channel, bool accepts)
{
	if (accepts)
		channel->ssh = ssh_message_channel_request_open_reply_accept(channel->opening);
	else
		ssh_message_reply_default(channel->opening);
	if (channel->ssh)
		ssh_set_channel_callbacks(channel->ssh, &channel->callbacks);
	else
		channel->is_closed_by_client = true;
	ssh_message_free(channel->opening);
	channel->opening = NULL;
}

static int start_command(struct client_channel *channel, const char *action, const char *first,
			 const char *second)
{
	struct err e;

	if (channel->command.action)
		return -1;
	if (guest_command_start(&channel->command, action, first, second, &e) == 0)
		return 0;
	say("%s", e.text);
	channel->command.exit_status = EXIT_WICK_FAILED;
	channel->output.has_ended = channel->errors.has_ended = true;
	return -1;
}

int channel_start(struct client_channel *channel, const char *action, const char *argument)
{
	return start_command(channel, action, argument, NULL);
}

struct client_channel *channel_open_session(ssh_message request, struct sandbox *sandbox,
					    const char *user)
{
	struct client_channel *channel = channel_new(request, sandbox, user);

	answer_opening(channel, true);
	return channel;
}

struct client_channel *channel_open_forward(ssh_message request, struct sandbox *sandbox,
					    const char *user)
{
	struct client_channel *channel = channel_new(request, sandbox, user);
	const char *host = ssh_message_channel_request_open_destination(request);
	scoped_heap char *port =
		xasprintf("%d", ssh_message_channel_request_open_destination_port(request));

	channel->is_forward = true;
	if (start_command(channel, SSH_HELPER_CONNECT, host, port) < 0)
		answer_opening(channel, false);
	return channel;
}

static bool wants_more(const struct channel_output *output)
{
	return !output->has_ended && !output->bytes.len;
}

void channel_choose_events(const struct client_channel *channel, struct pollfd *fds,
			   uint64_t *until)
{
	const short events = (wants_more(&channel->output) ? POLLIN : 0) |
			     (channel->input.len ? POLLOUT : 0);
	const bool wants_errors = channel->is_forward || wants_more(&channel->errors);

	fds[0] = (struct pollfd){ events ? channel->command.stdio : -1, events };
	fds[1] = (struct pollfd){ wants_errors ? channel->command.errors : -1, POLLIN };
	if (channel->kill_at && channel->command.signals >= 0)
		*until = min_u64(*until, channel->kill_at);
}

static void read_output(struct channel_output *output, int fd)
{
	const ssize_t got = read(fd, buffer_reserve(&output->bytes, CHUNK_SIZE), CHUNK_SIZE);

	if (got > 0)
		output->bytes.len += got;
	else if (got == 0 || errno != EAGAIN)
		output->has_ended = true;
}

/* With a terminal only Wick's own messages come this way, and the client's terminal is raw. */
static void add_carriage_returns(struct buffer *text)
{
	scoped_buffer original = *text;

	*text = (struct buffer){ 0 };
	for (size_t i = 0; i < original.len; i++) {
		if (original.bytes[i] == '\n')
			buffer_append_u8(text, '\r');
		buffer_append_u8(text, original.bytes[i]);
	}
}

static void read_errors(struct client_channel *channel)
{
	struct buffer *text = &channel->errors.bytes;

	read_output(&channel->errors, channel->command.errors);
	if (channel->is_forward)
		text->len = min_u64(text->len, REASON_MAX);
	if (channel->command.wants_terminal)
		add_carriage_returns(text);
	if (channel->errors.has_ended)
		guest_command_join(&channel->command);
}

static void write_input(struct client_channel *channel)
{
	const int fd = channel->command.stdio;
	struct buffer *input = &channel->input;

	if (fd < 0 || channel->input_is_closed)
		return;

	const ssize_t sent = input->len ? write(fd, input->bytes, input->len) : 0;
	if (sent > 0)
		buffer_consume(input, sent);
	if ((sent < 0 && errno != EAGAIN) || (channel->input_has_ended && !input->len)) {
		shutdown(fd, SHUT_WR);
		buffer_free(input);
		channel->input_is_closed = true;
	}
}

/* libssh 0.10 opens the whole window at any read, so this takes all that it holds at once. */
static void open_window(struct client_channel *channel)
{
	const uint32_t held = channel->input_held;

	if (!held || channel->input.len > INPUT_MAX)
		return;

	scoped_heap void *copied_already = xrealloc(NULL, held);
	channel->input_held = 0;
	ssh_channel_read(channel->ssh, copied_already, held, false);
}

static void send_output(struct client_channel *channel, struct buffer *bytes, bool is_stderr)
{
	const uint32_t len = min_u64(bytes->len, ssh_channel_window_size(channel->ssh));

	if (!len || channel->is_closed_by_client)
		return;

	const int sent = is_stderr ? ssh_channel_write_stderr(channel->ssh, bytes->bytes, len) :
				     ssh_channel_write(channel->ssh, bytes->bytes, len);
	if (sent > 0)
		buffer_consume(bytes, sent);
}

/* libssh cannot give the client a reason for a refusal, so it goes to our standard error. */
static void settle_forward(struct client_channel *channel)
{
	struct buffer *reason = &channel->errors.bytes;

	if (channel->output.bytes.len) {
		buffer_consume(&channel->output.bytes, 1);
		answer_opening(channel, true);
	} else if (channel->output.has_ended && channel->errors.has_ended) {
		text_sanitize_lines((char *)reason->bytes, reason->len, "\n");
		(void)!write_all(STDERR_FILENO, reason->bytes, reason->len);
		answer_opening(channel, false);
	}
}

static bool is_sent(const struct channel_output *output)
{
	return output->has_ended && !output->bytes.len;
}

/* A session's EOF waits for the command's end, since it also ends standard error. */
static void serve_client(struct client_channel *channel)
{
	if (channel->is_forward)
		channel->errors.bytes.len = 0;
	open_window(channel);
	send_output(channel, &channel->output.bytes, false);
	send_output(channel, &channel->errors.bytes, true);
	if (!is_sent(&channel->output))
		return;
	if (channel->is_forward)
		ssh_channel_send_eof(channel->ssh);
	if (!is_sent(&channel->errors))
		return;
	if (!channel->is_forward)
		ssh_channel_request_send_exit_status(channel->ssh, channel->command.exit_status);
	ssh_channel_close(channel->ssh);
	channel->is_closed_by_us = true;
}

/*
 * A session hangs up, and its command gets no end of input that could pass for a whole upload. A
 * forward acts as a closed socket: what it has sent still arrives, and an answer breaks it.
 */
static void wind_down(struct client_channel *channel)
{
	const uint64_t now = monotonic_ns();

	channel->output.bytes.len = channel->errors.bytes.len = 0;
	if (channel->kill_at) {
		if (now >= channel->kill_at)
			guest_command_kill(&channel->command);
		return;
	}
	if (channel->is_forward && channel->input_has_ended) {
		guest_command_break_output(&channel->command);
		channel->kill_at = now + LINGER_NS;
	} else {
		guest_command_signal(&channel->command, SIGHUP);
		channel->kill_at = now + HANG_UP_NS;
	}
}

void channel_update(struct client_channel *channel, const struct pollfd *fds)
{
	if ((fds[0].revents & ~POLLOUT) && wants_more(&channel->output))
		read_output(&channel->output, channel->command.stdio);
	if (fds[1].revents)
		read_errors(channel);
	write_input(channel);
	if (channel->opening)
		settle_forward(channel);
	if (channel->ssh && !channel->is_closed_by_us && !channel->is_closed_by_client)
		serve_client(channel);
	if (!channel->is_closed_by_client)
		return;
	if (channel->ssh && !channel->is_closed_by_us)
		ssh_channel_close(channel->ssh);
	channel->is_closed_by_us = true;
	wind_down(channel);
}

void channel_disconnect(struct client_channel *channel)
{
	ssh_message_free(channel->opening);
	channel->opening = NULL;
	channel->is_closed_by_client = channel->is_closed_by_us = true;
}

bool channel_is_over(const struct client_channel *channel)
{
	return channel->is_closed_by_client && channel->is_closed_by_us &&
	       channel->command.errors < 0;
}

void channel_free(struct client_channel *channel)
{
	if (channel->ssh) {
		ssh_remove_channel_callbacks(channel->ssh, &channel->callbacks);
		ssh_channel_free(channel->ssh);
	}
	guest_command_free(&channel->command);
	buffer_free(&channel->input);
	buffer_free(&channel->output.bytes);
	buffer_free(&channel->errors.bytes);
	free(channel);
}
