#include "guest/agent/session.h"

#include <string.h>

#include "guest/agent/clone_refresh.h"
#include "guest/agent/job.h"
#include "guest/agent/mounts/mounts.h"

struct session {
	struct watch socket;
	struct channel channel;
	bool is_synced, exit_is_sent, awaits_jobs;
	struct command *command;
};

static uint64_t identity;

static void session_end(void *observer)
{
	struct session *session = observer;

	if (session->command)
		session->command->observer = NULL;
	if (session->awaits_jobs)
		jobs_forget_waiter(session);
	watch_close(&session->socket);
	channel_clear(&session->channel);
	free(session);
}

static void queue_exit(struct session *session)
{
	const struct command *command = session->command;
	const struct agent_job_end *end = attachment_job_end(command->attachment);
	struct iovec part = { .iov_base = (void *)end, .iov_len = sizeof(*end) };
	const struct iov_cursor rest = { .iov = &part, .count = 1, .len = sizeof(*end) };

	channel_send(&session->channel, AGENT_EXITED, &command->result, sizeof(command->result),
		     end ? &rest : NULL);
	session->exit_is_sent = true;
}

static void queue_updates(struct session *session)
{
	struct command *command = session->command;
	bool output_is_sent = true;

	stream_acknowledge(&command->input, AGENT_STDIN, &session->channel);
	for (uint32_t i = 0; i < ARRAY_SIZE(command->outputs); i++) {
		stream_send(&command->outputs[i].stream, AGENT_STDOUT + i, &session->channel);
		output_is_sent &= command->outputs[i].stream.end_is_sent;
	}
	if (output_is_sent && command->pid == 0 && !session->exit_is_sent)
		queue_exit(session);
}

/* Sends until there is nothing more or the socket is full. May end the session. */
static void send_updates(void *observer)
{
	struct session *session = observer;
	struct buffer *output = &session->channel.output;

	do {
		if (!output->len && session->command)
			queue_updates(session);
		if (!output->len)
			break;
		if (!channel_flush(&session->channel, session->socket.fd)) {
			session_end(session);
			return;
		}
	} while (!output->len);
	watch_set(&session->socket, EPOLLIN | (output->len ? EPOLLOUT : 0));
}

/* The handlers below return false to end the session. */
static bool refuse(struct session *session, const struct err *e)
{
	channel_send(&session->channel, AGENT_REFUSED, e->text, strlen(e->text), NULL);
	return channel_flush(&session->channel, session->socket.fd);
}

static bool attach(struct session *session, struct command *command)
{
	const struct agent_attached attached = { .signals_taken = command->signals_taken };

	if (command->observer)
		session_end(command->observer);
	command->observer = session;
	command->notify = send_updates;
	command->detach = session_end;
	session->command = command;
	stream_resume_receiving(&command->input);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++)
		stream_resume_sending(&command->outputs[i].stream);
	channel_send(&session->channel, AGENT_ATTACHED, &attached, sizeof(attached), NULL);
	if (command->attachment)
		channel_send(&session->channel, AGENT_JOB_INFO,
			     attachment_job_info(command->attachment),
			     sizeof(struct agent_job_info), NULL);
	return true;
}

static bool handle_sync(struct session *session, struct message *message)
{
	struct agent_sync sync;
	struct err e;

	if (!message_take(message, &sync, sizeof(sync)))
		return false;
	if (clone_sync(&sync, &e) < 0)
		return refuse(session, &e);
	if (sync.identity != identity)
		commands_disown();
	/* A guest without an identity has just booted, and nothing has seen its ids. */
	if (sync.identity != identity && identity) {
		clone_renew_boot_id();
		clone_renew_machine_id();
	}
	identity = sync.identity;
	if (mounts_apply(message, &e) < 0)
		return refuse(session, &e);
	session->is_synced = true;
	return true;
}

/* Returns the message's next @count strings as a NULL-terminated array; or NULL if it has fewer. */
static char **take_strings(struct message *message, uint32_t count)
{
	if (count > message->len)
		return NULL;

	char **strings = xzalloc((count + (size_t)1) * sizeof(*strings));
	for (uint32_t i = 0; i < count; i++) {
		strings[i] = (char *)message_take_text(message);
		if (!strings[i]) {
			free(strings);
			return NULL;
		}
	}
	return strings;
}

static bool handle_start(struct session *session, struct message *message)
{
	struct agent_start start;
	struct agent_attachment attachment;
	struct err e;

	if (!message_take(message, &start, sizeof(start)) ||
	    (start.is_attachment && !message_take(message, &attachment, sizeof(attachment))))
		return false;

	const char *note = start.is_attachment ? message_take_text(message) : "";
	const char *dir = message_take_text(message), *user = message_take_text(message);
	scoped_heap char **argv = take_strings(message, start.argc);
	scoped_heap char **env = take_strings(message, start.env_count);
	if (!note || !dir || !user || !argv || !env || !(argv[0] || start.is_attachment))
		return false;

	const struct command_line line = {
		.dir = dir,
		.user = user,
		.argv = argv,
		.env = env,
		.wants_terminal = start.has_terminal,
		.is_builtin = start.is_builtin,
		.is_job = start.is_attachment,
		.window = start.window,
		.process_max = start.process_max,
	};
	struct command *orphan = start.releases ? command_find(start.releases) : NULL;
	if (orphan)
		command_release(orphan);

	struct loop *loop = session->socket.loop;
	struct command *command = command_find(start.id);
	if (!command && start.is_attachment)
		command = attachment_start(loop, start.id, &line, &attachment, note, &e);
	else if (!command)
		command = command_start(loop, start.id, &line, &e);
	return command ? attach(session, command) : refuse(session, &e);
}

static bool handle_attach(struct session *session, struct message *message)
{
	struct agent_attach request;
	struct err e;

	if (!message_take(message, &request, sizeof(request)))
		return false;

	struct command *command = command_find(request.id);
	if (command)
		return attach(session, command);
	(void)fail(&e, "attach to a command: it was released or never started; start it anew");
	return refuse(session, &e);
}

static void on_job_end(void *waiter, const struct agent_job_end *end)
{
	struct session *session = waiter;

	channel_send(&session->channel, AGENT_JOB_ENDED, end, sizeof(*end), NULL);
	send_updates(session);
}

static bool handle_await_job(struct session *session, struct message *message)
{
	struct agent_await_job request;
	struct agent_job_end end;

	if (!message_take(message, &request, sizeof(request)))
		return false;
	session->awaits_jobs = true;
	if (job_await(request.id, session, on_job_end, &end))
		channel_send(&session->channel, AGENT_JOB_ENDED, &end, sizeof(end), NULL);
	return true;
}

static bool handle_command_message(struct session *session, struct message *message)
{
	struct command *command = session->command;
	struct agent_signal signal;
	struct agent_window window;
	struct stream_header header;

	switch (message->type) {
	case MESSAGE_STREAM_DATA:
		return message_take(message, &header, sizeof(header)) &&
		       header.stream == AGENT_STDIN &&
		       stream_take_data(&command->input, &header, message);
	case MESSAGE_STREAM_ACK:
		return message_take(message, &header, sizeof(header)) &&
		       (header.stream == AGENT_STDOUT || header.stream == AGENT_STDERR) &&
		       stream_take_ack(&command->outputs[header.stream - AGENT_STDOUT].stream,
				       &header);
	case AGENT_SIGNAL:
		if (!message_take(message, &signal, sizeof(signal)))
			return false;
		command->signals_taken++;
		command_signal(command, (int)signal.number);
		return true;
	case AGENT_RESIZE:
		if (!message_take(message, &window, sizeof(window)))
			return false;
		command_resize(command, window);
		return true;
	case AGENT_RELEASE:
		session->command = NULL;
		command->observer = NULL;
		command_release(command);
		return false;
	default:
		return false;
	}
}

static bool handle_message(struct session *session, struct message *message)
{
	if (session->command)
		return handle_command_message(session, message);
	if (!session->is_synced)
		return message->type == AGENT_SYNC && handle_sync(session, message);
	if (message->type == AGENT_AWAIT_JOB)
		return handle_await_job(session, message);
	if (message->type == AGENT_START)
		return handle_start(session, message);
	return message->type == AGENT_ATTACH && handle_attach(session, message);
}

static bool receive(struct session *session)
{
	struct message message;
	int result;

	if (!channel_receive(&session->channel, session->socket.fd))
		return false;
	while ((result = channel_next(&session->channel, &message)) > 0) {
		if (!handle_message(session, &message))
			return false;
	}
	return result == 0;
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct session *session = container_of(watch, struct session, socket);
	bool is_open = receive(session);

	if (session->command)
		command_update(session->command);
	if (is_open)
		send_updates(session);
	else
		session_end(session);
}

void session_start(struct loop *loop, int fd)
{
	const struct agent_hello hello = { .version = AGENT_VERSION,
					   .features = AGENT_REPORTS_JOB_ENDS |
						       AGENT_UPDATES_WORKSPACE | AGENT_MOUNTS };
	struct session *session = xzalloc(sizeof(*session));

	session->socket = watch_make(loop, fd, on_ready);
	session->channel.message_max = AGENT_START_MAX;
	channel_send(&session->channel, AGENT_HELLO, &hello, sizeof(hello), NULL);
	send_updates(session);
}
