/* Moves a command's streams and signals between its session and the caller's descriptors. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/exec/session.h"

#define STOP_REQUESTS_TO_ABANDON 3
#define DETACH_KEY 0x1d /* Ctrl-] */

static struct endpoint open_endpoint(const struct exec_io *io, int stream, int access)
{
	const int fd = io->fds[stream];
	struct stat st;

	if (fd < 0 || io->has_sockets)
		return (struct endpoint){ .fd = fd, .reopened = -1, .step = SIZE_MAX };

	const int reopened = fd_reopen_nonblocking(fd, access);
	const bool never_blocks = reopened >= 0 || (fstat(fd, &st) == 0 && S_ISREG(st.st_mode));
	return (struct endpoint){ .fd = reopened >= 0 ? reopened : fd,
				  .reopened = reopened,
				  .step = never_blocks ? SIZE_MAX : PIPE_BUF };
}

void descriptors_open(struct exec_session *session)
{
	const struct exec_io *io = &session->io;

	session->endpoints[AGENT_STDIN] = open_endpoint(io, AGENT_STDIN, O_RDONLY);
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++)
		session->endpoints[stream] = open_endpoint(io, stream, O_WRONLY);
	session->agent.input.ended = io->fds[AGENT_STDIN] < 0;
}

struct agent_window descriptors_window(const struct exec_session *session)
{
	struct winsize size;

	for (int stream = 0; session->agent.has_terminal && stream < AGENT_STREAMS; stream++) {
		if (ioctl(session->io.fds[stream], TIOCGWINSZ, &size) == 0 && size.ws_col)
			return (struct agent_window){ .rows = size.ws_row, .columns = size.ws_col };
	}
	return (struct agent_window){ .rows = 24, .columns = 80 };
}

void descriptors_choose_events(struct exec_session *session, struct pollfd *fds)
{
	const struct agent_connection *agent = &session->agent;

	/* This polls the original, since a FIFO reopened after its writer's exit never hangs up. */
	if (!agent->input.ended && ring_room(&agent->input.ring) && !agent->has_exited &&
	    !session->is_killing)
		fds[AGENT_STDIN] = (struct pollfd){ session->io.fds[AGENT_STDIN], POLLIN };
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++) {
		if (ring_used(session_output(session, stream)))
			fds[stream] = (struct pollfd){ session->endpoints[stream].fd, POLLOUT };
	}
	if (!session->is_killing)
		fds[POLL_INTERRUPTION] = (struct pollfd){ session->io.signal_fd, POLLIN };
}

/* A command can ignore signals, so a user who insists ends the wait instead. */
static void forward_signal(struct exec_session *session)
{
	struct agent_connection *agent = &session->agent;
	struct signalfd_siginfo info;
	const ssize_t got = read(session->io.signal_fd, &info, sizeof(info));

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		session_kill(session, EXEC_ABANDONED, SIGHUP);
	if (got != sizeof(info))
		return;

	const int signal = (int)info.ssi_signo;
	if (signal == SIGHUP && session->is_attachment) {
		session_kill(session, EXEC_ABANDONED, SIGHUP);
		return;
	}
	if (signal == SIGWINCH) {
		agent->window = descriptors_window(session);
		if (info.ssi_int)
			memcpy(&agent->window, &info.ssi_int, sizeof(agent->window));
		agent->window_is_due = agent->has_terminal;
		return;
	}
	exec_signal(session, signal);
	if (session->io.is_from_user && (signal == SIGINT || signal == SIGTERM) &&
	    (agent->has_exited || session->paused_at ||
	     ++session->stop_requests == STOP_REQUESTS_TO_ABANDON))
		session_kill(session, EXEC_ABANDONED, signal);
}

/* The key counts only by itself, and not within text that is pasted. */
static bool asks_to_detach(const struct exec_session *session, const struct iov_cursor *typed)
{
	return session->is_attachment && session->agent.has_terminal && typed->len == 1 &&
	       *(const char *)typed->iov[0].iov_base == DETACH_KEY;
}

static int read_input(struct exec_session *session, struct err *e)
{
	const int fd = session->endpoints[AGENT_STDIN].fd;
	struct ring *ring = &session->agent.input.ring;
	const ssize_t got = ring_fill(ring, fd, SIZE_MAX);

	if (got > 0) {
		struct iovec storage[2];
		const struct iov_cursor fresh = ring_peek(ring, ring->end - got, storage);

		session_observe(session, AGENT_STDIN, &fresh);
		if (asks_to_detach(session, &fresh))
			session_kill(session, EXEC_ABANDONED, SIGHUP);
	}
	if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
		return 0;
	exec_end_input(session);
	/* EBADF: nohup's write-only stand-in. EIO: a terminal that we are not in front of. */
	if (got == 0 || errno == EBADF || (errno == EIO && isatty(fd)))
		return 0;
	return fail_errno(e, "read standard input");
}

int descriptors_read(struct exec_session *session, const struct pollfd *fds, struct err *e)
{
	if (fds[POLL_INTERRUPTION].revents)
		forward_signal(session);
	return fds[AGENT_STDIN].revents ? read_input(session, e) : 0;
}

static int write_output(struct exec_session *session, int stream, struct err *e)
{
	const struct endpoint *to = &session->endpoints[stream];
	const struct exec_io *io = &session->io;
	struct ring *ring = session_output(session, stream);
	struct iovec storage[2];
	struct iov_cursor bytes = ring_peek(ring, ring->start, storage);

	iov_limit(&bytes, min_u64(to->step, session->output_left));
	for (int i = 0; to->fd < 0 && io->on_output && i < bytes.count; i++)
		io->on_output(io->context, bytes.iov[i].iov_base, bytes.iov[i].iov_len);

	ssize_t sent = (ssize_t)bytes.len;
	if (to->fd >= 0)
		sent = writev(to->fd, bytes.iov, bytes.count);
	if (sent >= 0) {
		iov_limit(&bytes, sent);
		session_observe(session, stream, &bytes);
		ring->start += sent;
		session->output_left -= sent;
	} else if (errno == EPIPE || errno == ECONNRESET) {
		session_kill(session, EXEC_ABANDONED, SIGPIPE);
	} else if (errno != EAGAIN && errno != EINTR) {
		return fail_errno(e, "write standard %s",
				  stream == AGENT_STDOUT ? "output" : "error");
	}
	return 0;
}

int descriptors_write(struct exec_session *session, const struct pollfd *fds, struct err *e)
{
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS && !session->is_killing; stream++) {
		const bool is_writable = fds[stream].revents || session->endpoints[stream].fd < 0;

		if (is_writable && write_output(session, stream, e) < 0)
			return -1;
	}
	if (session->io.has_sockets && stream_is_drained(&session->agent.outputs[0]))
		shutdown(session->io.fds[AGENT_STDOUT], SHUT_WR);
	return 0;
}
