/*
 * Decides on each request of an SSH client. Whatever would lead from the guest to the host is
 * refused: remote forwarding, agent forwarding and X11.
 */
#include <string.h>

#include "cli/print.h"
#include "cli/ssh/channel.h"
#include "cli/ssh/commands.h"
#include "cli/ssh/connection.h"
#include "proto/ssh_helper.h"

/* libssh prefers callbacks to messages, but a callback cannot put off its reply to a forward. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define VARIABLES_MAX 256

/* Whoever can start this program can run `wick exec` too, so there is nothing to prove. */
static void log_in(struct connection *connection, ssh_message request)
{
	const char *user = ssh_message_auth_user(request);

	if (!connection->user && !connection->channel_count && strcmp(user, DEFAULT_USER) != 0)
		connection->user = xstrdup(user);
	ssh_message_auth_reply_success(request, false);
}

/* Returns whether a channel has taken the request. */
static bool open_channel(struct connection *connection, ssh_message request)
{
	const int type = ssh_message_subtype(request);
	struct client_channel *channel;

	if (connection->channel_count == CHANNELS_MAX) {
		say("open an SSH channel: the connection has %d already; close one", CHANNELS_MAX);
		return false;
	}
	if (type == SSH_CHANNEL_SESSION) {
		channel = channel_open_session(request, connection->sandbox, connection->user);
	} else if (type == SSH_CHANNEL_DIRECT_TCPIP) {
		channel = channel_open_forward(request, connection->sandbox, connection->user);
	} else {
		say("open an SSH channel: its type is not supported; "
		    "forward a Unix socket as in -L '8080:\\/run\\/socket:1'");
		return false;
	}
	list_append(&connection->channels, &channel->in_list);
	connection->channel_count++;
	return true;
}

/* Distributions have ssh send the host's locale, which an image seldom has. */
static int set_variable(struct guest_command *command, const char *name, const char *value)
{
	if (command->action || command->env.len == VARIABLES_MAX * sizeof(char *) || !*name ||
	    strchr(name, '=') || strcmp(name, "LANG") == 0 || strncmp(name, "LC_", 3) == 0)
		return -1;
	buffer_append_pointer(&command->env, xasprintf("%s=%s", name, value));
	return 0;
}

static int resize(struct guest_command *command, ssh_message request)
{
	const uint32_t rows = ssh_message_channel_request_pty_height(request);
	const uint32_t columns = ssh_message_channel_request_pty_width(request);

	guest_command_resize(command,
			     (struct agent_window){ .rows = min_u64(rows, UINT16_MAX),
						    .columns = min_u64(columns, UINT16_MAX) });
	return 0;
}

static int add_terminal(struct guest_command *command, ssh_message request)
{
	const char *type = ssh_message_channel_request_pty_term(request);

	if (command->action || (*type && set_variable(command, "TERM", type) < 0))
		return -1;
	command->wants_terminal = true;
	return resize(command, request);
}

/*
 * libssh withholds the name of a request that it does not know. Without a terminal, OpenSSH's only
 * such request is "eow", which says that the output has lost its reader.
 */
static int serve_unknown(const struct connection *connection, struct guest_command *command)
{
	if (!ssh_get_openssh_version(connection->session) || command->wants_terminal)
		return -1;
	guest_command_break_output(command);
	return 0;
}

static int serve_session(const struct connection *connection, struct client_channel *channel,
			 ssh_message request)
{
	switch (ssh_message_subtype(request)) {
	case SSH_CHANNEL_REQUEST_ENV:
		return set_variable(&channel->command,
				    ssh_message_channel_request_env_name(request),
				    ssh_message_channel_request_env_value(request));
	case SSH_CHANNEL_REQUEST_PTY:
		return add_terminal(&channel->command, request);
	case SSH_CHANNEL_REQUEST_WINDOW_CHANGE:
		return resize(&channel->command, request);
	case SSH_CHANNEL_REQUEST_SHELL:
		return channel_start(channel, SSH_HELPER_SHELL, NULL);
	case SSH_CHANNEL_REQUEST_EXEC:
		return channel_start(channel, SSH_HELPER_EXEC,
				     ssh_message_channel_request_command(request));
	case SSH_CHANNEL_REQUEST_SUBSYSTEM:
		if (strcmp(ssh_message_channel_request_subsystem(request), "sftp") != 0)
			return -1;
		return channel_start(channel, SSH_HELPER_SFTP, NULL);
	case SSH_CHANNEL_REQUEST_UNKNOWN:
		return serve_unknown(connection, &channel->command);
	default:
		return -1;
	}
}

static void answer_channel(struct connection *connection, ssh_message request)
{
	list_for_each(struct client_channel, channel, &connection->channels, in_list) {
		if (channel->ssh != ssh_message_channel_request_channel(request) ||
		    channel->is_closed_by_us)
			continue;
		if (serve_session(connection, channel, request) == 0)
			ssh_message_channel_request_reply_success(request);
		else
			ssh_message_reply_default(request);
	}
}

void connection_answer(struct connection *connection, ssh_message request)
{
	const int type = ssh_message_type(request);

	if (type == SSH_REQUEST_CHANNEL_OPEN && open_channel(connection, request))
		return;
	if (type == SSH_REQUEST_AUTH)
		log_in(connection, request);
	else if (type == SSH_REQUEST_CHANNEL)
		answer_channel(connection, request);
	else
		ssh_message_reply_default(request); /* which refuses all but a service */
	ssh_message_free(request);
}
