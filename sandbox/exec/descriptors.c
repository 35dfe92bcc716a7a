#include "sandbox/exec.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/fd.h"

#define REDIAL_NS (5 * NS_PER_MS)
#define PAUSED_REDIAL_NS (50 * NS_PER_MS)
#define KILL_TIMEOUT_NS (2 * NS_PER_S)	  /* for the report of a command that we have killed */
#define AGENT_TIMEOUT_NS (300 * NS_PER_S) /* enough for 32 vCPUs to boot under emulation */
#define SPACE_CHECK_NS (3 * NS_PER_S)
#define STOP_REQUESTS_TO_ABANDON 3
#define DETACH_KEY 0x1d /* Ctrl-] */

enum { POLL_LINK = AGENT_STREAMS, POLL_SIGNALS, POLL_OTHER, POLL_COUNT };

/* One of our own standard streams. */
struct endpoint {
	int fd, reopened;
	size_t step; /* how much can be moved without blocking once poll() says so */
};

struct exec {
	const struct exec_request *request;
	const struct exec_guest *guest;
	struct agent_connection link;
	struct endpoint endpoints[AGENT_STREAMS];
	uint64_t began, deadline, next_dial, last_contact, paused_at, output_left;
	uint64_t next_space_check; /* or UINT64_MAX */
	int stop_requests;
	bool is_killing, is_over;
	struct exec_result result;
};

static const char *const stream_names[] = { "standard input", "standard output", "standard error" };

static struct endpoint open_endpoint(int fd, int access)
{
	int reopened = fd < 0 ? -1 : fd_reopen_nonblocking(fd, access);
	struct stat st;
	bool never_blocks = reopened >= 0 || fd < 0 || (fstat(fd, &st) == 0 && S_ISREG(st.st_mode));

	return (struct endpoint){ .fd = reopened >= 0 ? reopened : fd,
				  .reopened = reopened,
				  .step = never_blocks ? SIZE_MAX : PIPE_BUF };
}

/* The first cause stands. A command that the agent cannot be told about is left as it is. */
static void kill_command(struct exec *exec, enum exec_end how, int code)
{
	if (exec->is_killing)
		return;
	exec->result = (struct exec_result){ .how = how, .code = code };
	exec->is_killing = true;
	if (exec->request->command->tap && how == EXEC_ABANDONED) {
		exec->is_over = true; /* and the job runs on */
		return;
	}
	exec->is_over = exec->link.state < LINK_ATTACHING;
	exec->deadline = monotonic_ns() + KILL_TIMEOUT_NS;
	buffer_append_u8(&exec->link.signals, SIGKILL);
}

static void tap(const struct exec *exec, int stream, const struct iov_cursor *bytes)
{
	for (int i = 0; exec->request->tap && i < bytes->count; i++)
		exec->request->tap(exec->request->context, stream, bytes->iov[i].iov_base,
				   bytes->iov[i].iov_len);
}

/* Only as a key of its own, and not within what is pasted. */
static bool asks_to_detach(const struct exec *exec, const struct iov_cursor *typed)
{
	const struct command_spec *command = exec->request->command;

	return command->tap && command->wants_terminal && typed->len == 1 &&
	       *(const char *)typed->iov[0].iov_base == DETACH_KEY;
}

static int read_input(struct exec *exec, struct err *e)
{
	struct stream_sender *input = &exec->link.input;
	ssize_t got = ring_fill(&input->ring, exec->endpoints[AGENT_STDIN].fd, SIZE_MAX);

	if (got > 0) {
		struct iovec storage[2];
		const struct iov_cursor fresh = ring_peek(&input->ring, input->ring.end - got,
							  storage);

		tap(exec, AGENT_STDIN, &fresh);
		if (asks_to_detach(exec, &fresh))
			kill_command(exec, EXEC_ABANDONED, SIGHUP);
	}
	if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
		return 0;
	input->ended = true;
	/* EBADF: nohup's write-only stand-in. EIO: a terminal that we are not in front of. */
	if (got == 0 || errno == EBADF || (errno == EIO && isatty(exec->endpoints[AGENT_STDIN].fd)))
		return 0;
	return fail_errno(e, "read %s", stream_names[AGENT_STDIN]);
}

static struct ring *output_of(struct exec *exec, int stream)
{
	return &exec->link.outputs[stream - AGENT_STDOUT].ring;
}

static int write_output(struct exec *exec, int stream, struct err *e)
{
	const struct endpoint *to = &exec->endpoints[stream];
	struct ring *ring = output_of(exec, stream);
	struct iovec storage[2];
	struct iov_cursor due = ring_peek(ring, ring->start, storage);

	iov_limit(&due, min_u64(to->step, exec->output_left));

	const ssize_t sent = to->fd < 0 ? (ssize_t)due.len : writev(to->fd, due.iov, due.count);
	if (sent >= 0) {
		iov_limit(&due, sent);
		tap(exec, stream, &due);
		ring->start += sent;
		exec->output_left -= sent;
	} else if (errno == EPIPE || errno == ECONNRESET) {
		kill_command(exec, EXEC_ABANDONED, SIGPIPE);
	} else if (errno != EAGAIN && errno != EINTR) {
		return fail_errno(e, "write %s", stream_names[stream]);
	}
	return 0;
}

static struct agent_window measure_window(const struct exec_request *request)
{
	struct winsize size;

	if (request->command->window.columns)
		return request->command->window;
	for (int stream = 0; request->command->wants_terminal && stream < AGENT_STREAMS; stream++) {
		if (ioctl(request->fds[stream], TIOCGWINSZ, &size) == 0 && size.ws_col)
			return (struct agent_window){ .rows = size.ws_row, .columns = size.ws_col };
	}
	return (struct agent_window){ .rows = 24, .columns = 80 };
}

/* A command can ignore signals, so a user who insists ends the wait instead. */
static void pass_on_signal(struct exec *exec)
{
	struct signalfd_siginfo info;
	const ssize_t got = read(exec->request->signal_fd, &info, sizeof(info));

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		kill_command(exec, EXEC_ABANDONED, SIGHUP);
	if (got != sizeof(info))
		return;

	const int signal = (int)info.ssi_signo;
	const bool asks_to_stop = exec->request->is_from_user &&
				  (signal == SIGINT || signal == SIGTERM);

	if (signal == SIGHUP && exec->request->command->tap) {
		kill_command(exec, EXEC_ABANDONED, SIGHUP);
		return;
	}
	if (signal == SIGWINCH) {
		exec->link.window = measure_window(exec->request);
		if (info.ssi_int)
			memcpy(&exec->link.window, &info.ssi_int, sizeof(exec->link.window));
		exec->link.window_is_due = exec->request->command->wants_terminal;
		return;
	}
	buffer_append_u8(&exec->link.signals, signal);
	if (asks_to_stop && (exec->link.has_exited || exec->paused_at ||
			     ++exec->stop_requests == STOP_REQUESTS_TO_ABANDON))
		kill_command(exec, EXEC_ABANDONED, signal);
}

static void choose_events(struct exec *exec, struct pollfd *fds)
{
	struct agent_connection *link = &exec->link;
	const bool wants_input = !link->input.ended && ring_room(&link->input.ring) &&
				 !link->has_exited && !exec->is_killing;

	/* The original: a FIFO that was opened after its writer had left never reports that. */
	fds[AGENT_STDIN] = (struct pollfd){ wants_input ? exec->request->fds[AGENT_STDIN] : -1,
					    POLLIN };
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++) {
		bool has_output = ring_used(output_of(exec, stream));

		fds[stream] = (struct pollfd){ has_output ? exec->endpoints[stream].fd : -1,
					       POLLOUT };
	}
	fds[POLL_LINK] = (struct pollfd){ link->fd,
					  POLLIN | (link->channel.output.len ? POLLOUT : 0) };
	fds[POLL_SIGNALS] = (struct pollfd){ exec->is_killing ? -1 : exec->request->signal_fd,
					     POLLIN };
}

static int handle_events(struct exec *exec, const struct pollfd *fds, struct err *e)
{
	if (fds[POLL_SIGNALS].revents)
		pass_on_signal(exec);
	if (fds[AGENT_STDIN].revents && read_input(exec, e) < 0)
		return -1;
	if ((fds[POLL_LINK].revents & ~POLLOUT) && agent_connection_receive(&exec->link, e) < 0)
		return -1;
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS && !exec->is_killing; stream++) {
		const bool has_room = fds[stream].revents ||
				      (exec->endpoints[stream].fd < 0 && !exec->request->is_manual);

		if (has_room && write_output(exec, stream, e) < 0)
			return -1;
	}
	return 0;
}

static int wait_ms(const struct exec *exec, uint64_t now)
{
	const struct agent_connection *link = &exec->link;
	uint64_t until = exec->paused_at ? UINT64_MAX : exec->deadline;

	until = min_u64(until, exec->next_space_check);
	if (!link->has_exited && link->state != LINK_UP)
		until = min_u64(until, link->state == LINK_DOWN ?
					       exec->next_dial :
					       exec->last_contact + AGENT_TIMEOUT_NS);
	return until <= now ? 0 : (int)min_u64((until - now) / NS_PER_MS + 1, INT_MAX);
}

static int dial(struct exec *exec, uint64_t now, struct err *e)
{
	const enum presence presence = exec->guest->find_presence(exec->guest->context, e);

	if (exec->paused_at) {
		if (exec->deadline != UINT64_MAX)
			exec->deadline += now - exec->paused_at;
		exec->last_contact = now;
	}
	exec->paused_at = presence == GUEST_IS_PAUSED ? now : 0;
	exec->next_dial = now + (exec->paused_at ? PAUSED_REDIAL_NS : REDIAL_NS);
	if (presence == GUEST_RUNS)
		agent_connection_connect(&exec->link, exec->guest->vsock_path);
	return presence == GUEST_IS_GONE ? -1 : 0;
}

static int keep_connected(struct exec *exec, uint64_t now, struct err *e)
{
	if (exec->link.has_exited || exec->link.state == LINK_UP)
		return 0;
	if (exec->link.state == LINK_DOWN && now >= exec->next_dial && dial(exec, now, e) < 0)
		return -1;
	if (now - exec->last_contact >= AGENT_TIMEOUT_NS)
		return fail(e,
			    "the sandbox's agent has not answered for %" PRIu64 " s; "
			    "give the sandbox more memory, or check the host's load",
			    AGENT_TIMEOUT_NS / NS_PER_S);
	return 0;
}

static void check_for_end(struct exec *exec)
{
	const struct agent_connection *link = &exec->link;
	const struct agent_exited *exited = &link->exited;
	struct ring *out = output_of(exec, AGENT_STDOUT), *err = output_of(exec, AGENT_STDERR);
	const bool has_output = ring_used(out) || ring_used(err);

	if (has_output && !exec->output_left)
		kill_command(exec, EXEC_OUTPUT_LIMIT, 0);
	if (!exec->is_killing && link->has_exited && !has_output) {
		exec->result =
			(struct exec_result){ .how = exited->signal ? EXEC_KILLED : EXEC_EXITED,
					      .code = (int)(exited->signal ?: exited->exit_code),
					      .limit = exited->limit };
		exec->is_over = true;
	} else if (!exec->paused_at && monotonic_ns() >= exec->deadline) {
		exec->is_over |= exec->is_killing;
		kill_command(exec, EXEC_TIMED_OUT, 0);
	}
	if (exec->is_killing) {
		out->start = out->end;
		err->start = err->end;
		exec->is_over |= link->has_exited || link->state == LINK_DOWN;
	}
}

/* Without a word, the command would seem to hang. */
static int check_space(struct exec *exec, uint64_t now, struct err *e)
{
	if (now < exec->next_space_check)
		return 0;
	exec->next_space_check = now + SPACE_CHECK_NS;
	if (!exec->guest->waits_for_space(exec->guest->context))
		return 0;
	(void)fail(e, "the sandbox's writes wait, since the store's disk is nearly full; free some "
		      "space");
	e->errnum = ENOSPC;
	if (exec->request->fails_if_writes_wait)
		return -1;
	exec->next_space_check = UINT64_MAX;
	dprintf(STDERR_FILENO, "wick: %s\n", e->text);
	return 0;
}

int exec_turn(struct exec *exec, struct pollfd *other, int timeout_ms, struct err *e)
{
	const uint64_t now = monotonic_ns();
	struct pollfd fds[POLL_COUNT];

	if (exec->request->is_manual && !exec->is_over)
		check_for_end(exec);
	if (exec->is_over)
		return 1;
	if (exec->link.state == LINK_UP)
		exec->last_contact = now;
	if (keep_connected(exec, now, e) < 0 || check_space(exec, now, e) < 0)
		return -1;
	agent_connection_send(&exec->link);
	choose_events(exec, fds);
	fds[POLL_OTHER] = other ? *other : (struct pollfd){ -1 };
	if (poll(fds, POLL_COUNT, (int)min_u64(wait_ms(exec, now), (unsigned)timeout_ms)) < 0 &&
	    errno != EINTR)
		return fail_errno(e, "wait for the command");
	if (other)
		*other = fds[POLL_OTHER];
	if (exec->link.state == LINK_UP)
		exec->last_contact = monotonic_ns();
	if (handle_events(exec, fds, e) < 0)
		return -1;
	check_for_end(exec);
	return exec->is_over;
}

size_t exec_write(struct exec *exec, const void *bytes, size_t len)
{
	struct ring *ring = &exec->link.input.ring;

	len = min_u64(len, ring_room(ring));
	if (len && ring_append(ring, bytes, len))
		tap(exec, AGENT_STDIN,
		    &(struct iov_cursor){
			    .iov = &(struct iovec){ (void *)bytes, len }, .count = 1, .len = len });
	return len;
}

size_t exec_read(struct exec *exec, int stream, struct buffer *to, size_t most)
{
	struct ring *ring = output_of(exec, stream);
	struct iovec storage[2];
	struct iov_cursor due = ring_peek(ring, ring->start, storage);

	iov_limit(&due, most);
	tap(exec, stream, &due);
	for (int i = 0; i < due.count; i++)
		buffer_append(to, due.iov[i].iov_base, due.iov[i].iov_len);
	ring->start += due.len;
	return due.len;
}

struct agent_connection *exec_link(struct exec *exec)
{
	return &exec->link;
}

const struct exec_result *exec_outcome(const struct exec *exec)
{
	return &exec->result;
}

int exec_begin(struct exec **made, const struct exec_guest *guest,
	       const struct exec_request *request, struct err *e)
{
	const uint64_t now = monotonic_ns();
	struct exec *exec = *made = xzalloc(sizeof(*exec));

	*exec = (struct exec){
		.request = request,
		.guest = guest,
		.began = now,
		.deadline = request->timeout_ns ? now + request->timeout_ns : UINT64_MAX,
		.last_contact = now,
		.next_space_check = request->is_manual || !guest->waits_for_space ?
					    UINT64_MAX :
					    now + SPACE_CHECK_NS,
		.output_left = request->output_max ?: UINT64_MAX,
	};

	const int status = agent_connection_init(&exec->link, request->command,
						 measure_window(request), e);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		exec->endpoints[stream] = open_endpoint(request->fds[stream],
							stream == AGENT_STDIN ? O_RDONLY :
										O_WRONLY);
	exec->link.input.ended = request->fds[AGENT_STDIN] < 0 && !request->is_manual;
	exec->link.identity = guest->identity;
	return status;
}

struct exec_result exec_end(struct exec *exec)
{
	struct exec_result result = exec->result;

	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		fd_drop(&exec->endpoints[stream].reopened);
	result.duration_ns = monotonic_ns() - exec->began;
	result.peak_memory = exec->link.exited.peak_memory;
	result.is_released = exec->link.state == LINK_UP;
	agent_connection_free(&exec->link);
	free(exec);
	return result;
}

int exec_command(const struct exec_guest *guest, const struct exec_request *request,
		 struct exec_result *result, struct err *e)
{
	struct exec *exec;
	int status = exec_begin(&exec, guest, request, e);

	while (status == 0)
		status = exec_turn(exec, NULL, -1, e);
	*result = exec_end(exec);
	return status < 0 ? -1 : 0;
}
