#include "sandbox/exec.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/agent_link.h"

#define REDIAL_NS (5 * NS_PER_MS)
#define AGENT_PATIENCE_NS (300 * NS_PER_S) /* enough for 32 vCPUs to boot under emulation */
#define STOP_REQUESTS_TO_ABANDON 3

enum { POLL_LINK = AGENT_STREAMS, POLL_SIGNALS, POLL_MONITOR, POLL_COUNT };

/* One of our own standard streams. */
struct endpoint {
	int fd, reopened;
	size_t step; /* how much can be moved without blocking once poll() says so */
};

struct exec {
	const struct exec_request *request;
	struct monitor *monitor;
	struct agent_link link;
	struct endpoint endpoints[AGENT_STREAMS];
	uint64_t deadline, next_dial, last_contact;
	int stop_requests;
	bool is_over;
	struct exec_result result;
};

static const char *const stream_names[] = { "standard input", "standard output", "standard error" };

static struct endpoint open_endpoint(int fd, int access)
{
	int reopened = fd < 0 ? -1 : fd_reopen_nonblocking(fd, access);
	struct stat st;
	bool never_blocks = reopened >= 0 || fd < 0 || (fstat(fd, &st) == 0 && S_ISREG(st.st_mode));

	return (struct endpoint){ reopened >= 0 ? reopened : fd, reopened,
				  never_blocks ? SIZE_MAX : PIPE_BUF };
}

static void finish(struct exec *exec, int how, int code)
{
	exec->result = (struct exec_result){ how, code };
	exec->is_over = true;
}

static int read_input(struct exec *exec, struct err *e)
{
	struct stream_sender *input = &exec->link.input;
	ssize_t got = ring_fill(&input->ring, exec->endpoints[AGENT_STDIN].fd, SIZE_MAX);

	if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
		return 0;
	input->ended = true;
	/* EBADF: nohup's write-only stand-in. EIO: a terminal that we are not in front of. */
	if (got == 0 || errno == EBADF || (errno == EIO && isatty(exec->endpoints[AGENT_STDIN].fd)))
		return 0;
	return fail_errno(e, "read %s", stream_names[AGENT_STDIN]);
}

static int write_output(struct exec *exec, int stream, struct err *e)
{
	const struct endpoint *to = &exec->endpoints[stream];
	struct ring *ring = &exec->link.outputs[stream - AGENT_STDOUT].ring;

	if (ring_drain(ring, to->fd, to->step) >= 0 || errno == EAGAIN || errno == EINTR)
		return 0;
	if (errno != EPIPE)
		return fail_errno(e, "write %s", stream_names[stream]);
	finish(exec, EXEC_ABANDONED, SIGPIPE);
	return 0;
}

static struct agent_window measure_window(const struct exec_request *request)
{
	struct winsize size;

	for (int stream = 0; request->command->wants_terminal && stream < AGENT_STREAMS; stream++) {
		if (ioctl(request->fds[stream], TIOCGWINSZ, &size) == 0 && size.ws_col)
			return (struct agent_window){ size.ws_row, size.ws_col };
	}
	return (struct agent_window){ 24, 80 };
}

/* A command can ignore signals, so a user who insists ends the wait instead. */
static void pass_on_signal(struct exec *exec)
{
	struct signalfd_siginfo info;

	if (read(exec->request->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;

	const int signal = (int)info.ssi_signo;
	const bool asks_to_stop = signal == SIGINT || signal == SIGTERM;

	if (signal == SIGWINCH) {
		exec->link.window = measure_window(exec->request);
		exec->link.window_is_due = exec->request->command->wants_terminal;
		return;
	}
	buffer_append_u8(&exec->link.signals, signal);
	if (asks_to_stop &&
	    (exec->link.has_exited || ++exec->stop_requests == STOP_REQUESTS_TO_ABANDON))
		finish(exec, EXEC_ABANDONED, signal);
}

static void choose_events(struct exec *exec, struct pollfd *fds)
{
	struct agent_link *link = &exec->link;
	const bool wants_input = !link->input.ended && ring_room(&link->input.ring) &&
				 !link->has_exited;

	/* The original: a FIFO that was opened after its writer had left never reports that. */
	fds[AGENT_STDIN] = (struct pollfd){ wants_input ? exec->request->fds[AGENT_STDIN] : -1,
					    POLLIN };
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++) {
		bool has_output = ring_used(&link->outputs[stream - AGENT_STDOUT].ring);

		fds[stream] = (struct pollfd){ has_output ? exec->endpoints[stream].fd : -1,
					       POLLOUT };
	}
	fds[POLL_LINK] = (struct pollfd){ link->fd,
					  POLLIN | (link->channel.output.len ? POLLOUT : 0) };
	fds[POLL_SIGNALS] = (struct pollfd){ exec->request->signal_fd, POLLIN };
	/* What the guest sent before it ended is read first. */
	fds[POLL_MONITOR] = (struct pollfd){
		link->state == LINK_DOWN && !link->has_exited ? exec->monitor->api_fd : -1, 0
	};
}

static int handle_events(struct exec *exec, const struct pollfd *fds, struct err *e)
{
	if (fds[POLL_MONITOR].revents)
		return monitor_explain_end(exec->monitor, e);
	if (fds[POLL_SIGNALS].revents)
		pass_on_signal(exec);
	if (fds[AGENT_STDIN].revents && read_input(exec, e) < 0)
		return -1;
	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++) {
		if (fds[stream].revents && write_output(exec, stream, e) < 0)
			return -1;
	}
	if ((fds[POLL_LINK].revents & ~POLLOUT) && agent_link_receive(&exec->link, e) < 0)
		return -1;
	return 0;
}

static int wait_ms(const struct exec *exec, uint64_t now)
{
	const struct agent_link *link = &exec->link;
	uint64_t until = exec->deadline;

	if (!link->has_exited && link->state != LINK_UP)
		until = min_u64(until, link->state == LINK_DOWN ?
					       exec->next_dial :
					       exec->last_contact + AGENT_PATIENCE_NS);
	return until <= now ? 0 : (int)min_u64((until - now) / NS_PER_MS + 1, INT_MAX);
}

static int keep_connected(struct exec *exec, const char *vsock_path, uint64_t now, struct err *e)
{
	if (exec->link.has_exited)
		return 0;
	if (exec->link.state != LINK_UP && now - exec->last_contact >= AGENT_PATIENCE_NS)
		return fail(e,
			    "the sandbox's agent has not answered for %" PRIu64 " s; "
			    "give the sandbox more memory, or check the host's load",
			    AGENT_PATIENCE_NS / NS_PER_S);
	if (exec->link.state == LINK_DOWN && now >= exec->next_dial) {
		agent_link_connect(&exec->link, vsock_path);
		exec->next_dial = now + REDIAL_NS;
	}
	return 0;
}

static void check_for_end(struct exec *exec)
{
	struct agent_link *link = &exec->link;

	for (int stream = AGENT_STDOUT; stream < AGENT_STREAMS; stream++) {
		if (exec->endpoints[stream].fd < 0)
			ring_free(&link->outputs[stream - AGENT_STDOUT].ring);
	}
	if (link->has_exited && stream_is_drained(&link->outputs[0]) &&
	    stream_is_drained(&link->outputs[1]))
		finish(exec, link->exited.signal ? EXEC_KILLED : EXEC_EXITED,
		       (int)(link->exited.signal ?: link->exited.exit_code));
	else if (monotonic_ns() >= exec->deadline)
		finish(exec, EXEC_TIMED_OUT, 0);
}

static int run(struct exec *exec, const char *vsock_path, struct err *e)
{
	struct pollfd fds[POLL_COUNT];

	while (!exec->is_over) {
		const uint64_t now = monotonic_ns();

		if (keep_connected(exec, vsock_path, now, e) < 0)
			return -1;
		agent_link_send(&exec->link);
		choose_events(exec, fds);
		if (poll(fds, POLL_COUNT, wait_ms(exec, now)) < 0 && errno != EINTR)
			return fail_errno(e, "wait for the command");
		if (exec->link.state == LINK_UP)
			exec->last_contact = monotonic_ns();
		if (handle_events(exec, fds, e) < 0)
			return -1;
		check_for_end(exec);
	}
	return 0;
}

int exec_command(struct monitor *monitor, const char *vsock_path,
		 const struct exec_request *request, struct exec_result *result, struct err *e)
{
	const uint64_t now = monotonic_ns();
	struct exec exec = {
		.request = request,
		.monitor = monitor,
		.deadline = request->timeout_ns ? now + request->timeout_ns : UINT64_MAX,
		.last_contact = now,
	};
	int status = agent_link_init(&exec.link, request->command, measure_window(request), e);

	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		exec.endpoints[stream] = open_endpoint(request->fds[stream],
						       stream == AGENT_STDIN ? O_RDONLY : O_WRONLY);
	exec.link.input.ended = request->fds[AGENT_STDIN] < 0;
	if (status == 0)
		status = run(&exec, vsock_path, e);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		fd_drop(&exec.endpoints[stream].reopened);
	agent_link_free(&exec.link);
	*result = exec.result;
	return status;
}
