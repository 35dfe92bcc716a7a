/* Joins one SSH channel, a session or a forwarded connection, to a command in the guest. */
#pragma once

#include "base/list.h"
#include "cli/ssh/guest_command.h"
#include "cli/ssh/libssh.h"

#define CHANNEL_POLL_FDS 2

/* Bytes from the command that the client has no room for yet. */
struct channel_output {
	struct buffer bytes;
	bool has_ended;
};

struct client_channel {
	struct list in_list;
	struct guest_command command;
	bool is_forward;
	ssh_message opening; /* the request for a forward, until the guest has connected */
	ssh_channel ssh;     /* NULL until it is open */
	struct ssh_channel_callbacks_struct callbacks;

	struct buffer input;
	uint32_t input_held; /* bytes that we have copied, but left with libssh to close the window
			      */
	bool input_has_ended, input_is_closed;
	struct channel_output output, errors;

	bool is_closed_by_client, is_closed_by_us;
	uint64_t kill_at; /* once the client has gone; or 0 */
};

/* These take the request, and answer it sooner or later. */
struct client_channel *channel_open_session(ssh_message request, struct sandbox *sandbox,
					    const char *user);
struct client_channel *channel_open_forward(ssh_message request, struct sandbox *sandbox,
					    const char *user);
/* Fails if the channel has a command already. */
must_check int channel_start(struct client_channel *channel, const char *action,
			     const char *argument);

/* Sets what to wait for, and lowers @until to the channel's deadline. */
void channel_choose_events(const struct client_channel *channel, struct pollfd *fds,
			   uint64_t *until);
/* Moves what can be moved without waiting. @fds is what poll() has made of the events. */
void channel_update(struct client_channel *channel, const struct pollfd *fds);
/* For a connection that has ended. */
void channel_disconnect(struct client_channel *channel);
bool channel_is_over(const struct client_channel *channel);
void channel_free(struct client_channel *channel);
