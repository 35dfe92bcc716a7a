#include "cli/ssh/connection.h"

#include "cli/ssh/channel.h"

static bool is_connected(const struct connection *connection)
{
	return ssh_is_connected(connection->session) &&
	       !(ssh_get_status(connection->session) & (SSH_CLOSED | SSH_CLOSED_ERROR));
}

/* This is also what makes libssh read and write its socket. */
static void answer_requests(struct connection *connection)
{
	for (ssh_message request;
	     is_connected(connection) && (request = ssh_message_get(connection->session));)
		connection_answer(connection, request);
}

/* No request may be waiting, since it could point to one of these channels. */
static void free_ended_channels(struct connection *connection)
{
	list_for_each(struct client_channel, channel, &connection->channels, in_list) {
		if (!is_connected(connection))
			channel_disconnect(channel);
		if (channel_is_over(channel)) {
			list_remove(&channel->in_list);
			connection->channel_count--;
			channel_free(channel);
		}
	}
}

static void update_channels(struct connection *connection, bool may_wait)
{
	struct pollfd fds[1 + CHANNELS_MAX * CHANNEL_POLL_FDS] = { { .fd = -1 } }, *next = fds + 1;
	uint64_t until = may_wait ? UINT64_MAX : 0;

	if (is_connected(connection)) {
		const bool has_output = ssh_get_poll_flags(connection->session) & SSH_WRITE_PENDING;

		fds[0] = (struct pollfd){ ssh_get_fd(connection->session),
					  POLLIN | (has_output ? POLLOUT : 0) };
	}
	list_for_each(struct client_channel, channel, &connection->channels, in_list) {
		channel_choose_events(channel, next, &until);
		next += CHANNEL_POLL_FDS;
	}

	const struct timespec timeout = to_timespec(until - min_u64(until, monotonic_ns()));
	ppoll(fds, next - fds, until == UINT64_MAX ? NULL : &timeout, NULL);
	next = fds + 1;
	list_for_each(struct client_channel, channel, &connection->channels, in_list) {
		channel_update(channel, next);
		next += CHANNEL_POLL_FDS;
	}
}

void connection_serve(ssh_session session, struct sandbox *sandbox)
{
	struct connection connection = { .session = session, .sandbox = sandbox };
	struct ssh_counter_struct traffic = { 0 };

	list_init(&connection.channels);
	ssh_set_blocking(session, false);
	ssh_set_counters(session, NULL, &traffic);
	/* Any call into libssh may take packets, and the channels must see those before a wait. */
	uint64_t packets_seen = 0;
	bool was_connected = true;
	for (;;) {
		answer_requests(&connection);
		free_ended_channels(&connection);
		if (!is_connected(&connection) && !connection.channel_count)
			break;

		const bool has_news = traffic.in_packets != packets_seen ||
				      was_connected != is_connected(&connection);
		packets_seen = traffic.in_packets;
		was_connected = is_connected(&connection);
		update_channels(&connection, !has_news);
	}
	ssh_set_counters(session, NULL, NULL);
	free(connection.user);
}
