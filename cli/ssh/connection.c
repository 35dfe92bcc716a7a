#include "cli/ssh/connection.h"

#include "base/fd.h"
#include "cli/ssh/channel.h"

#define STATE_CHECK_NS NS_PER_S /* for a sandbox that does not run, and so cannot be watched */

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

static void update_channels(struct connection *connection, uint64_t until)
{
	struct pollfd fds[2 + CHANNELS_MAX * CHANNEL_POLL_FDS] = { { .fd = -1 },
								   { connection->watch, POLLIN } };
	struct pollfd *const first = fds + 2, *next = first;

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
	if (fds[1].revents)
		fd_drop(&connection->watch);
	next = first;
	list_for_each(struct client_channel, channel, &connection->channels, in_list) {
		channel_update(channel, next);
		next += CHANNEL_POLL_FDS;
	}
}

/* A connection that outlived its sandbox would hold its files, and hide a new one of that name. */
static int watch_sandbox(struct connection *connection, uint64_t *until, struct err *e)
{
	if (connection->watch >= 0 || connection->channel_count)
		return 0;
	connection->watch = sandbox_watch(connection->sandbox, e);
	if (connection->watch >= 0)
		return 0;
	if (sandbox_state(connection->sandbox, e) == SANDBOX_REMOVED)
		return fail(e, "sandbox '%s' was removed", sandbox_id(connection->sandbox));
	*until = min_u64(*until, monotonic_ns() + STATE_CHECK_NS);
	return 0;
}

static int run(struct connection *connection, const struct ssh_counter_struct *traffic,
	       struct err *e)
{
	uint64_t packets_seen = 0;
	bool was_connected = true;

	for (;;) {
		answer_requests(connection);
		free_ended_channels(connection);
		if (!is_connected(connection) && !connection->channel_count)
			return 0;

		/* Any call into libssh may take packets, which the channels must see before a wait.
		 */
		const bool has_news = traffic->in_packets != packets_seen ||
				      was_connected != is_connected(connection);
		uint64_t until = has_news ? 0 : UINT64_MAX;
		packets_seen = traffic->in_packets;
		was_connected = is_connected(connection);
		if (watch_sandbox(connection, &until, e) < 0)
			return -1;
		update_channels(connection, until);
	}
}

int connection_serve(ssh_session session, struct sandbox *sandbox, struct err *e)
{
	struct connection connection = { .session = session, .sandbox = sandbox, .watch = -1 };
	struct ssh_counter_struct traffic = { 0 };

	list_init(&connection.channels);
	ssh_set_blocking(session, false);
	ssh_set_counters(session, NULL, &traffic);

	const int result = run(&connection, &traffic, e);
	ssh_set_counters(session, NULL, NULL);
	fd_drop(&connection.watch);
	free(connection.user);
	return result;
}
