#include "guest/agent/command.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "guest/agent/background_output.h"
#include "guest/agent/job.h"

#define PTY_BUFFER_MAX (128 * KiB)
#define FULL_DISK_BYTES MiB
#define EXEC_TIMEOUT_MS 10000

static struct list commands = { .next = &commands, .prev = &commands };
static size_t command_count; /* without the jobs */

struct command *command_find(uint64_t id)
{
	list_for_each(struct command, command, &commands, in_list) {
		if (command->id == id && !command->is_job)
			return command;
	}
	return NULL;
}

/* May free the command. */
static void on_change(struct command *command)
{
	for (size_t i = 0; command->is_disowned && i < ARRAY_SIZE(command->outputs); i++) {
		struct ring *ring = &command->outputs[i].stream.ring;

		ring->start = ring->end;
	}
	command_update(command);
	if (command->observer)
		command->notify(command->observer);
	else if (command->is_disowned && !command->pid)
		command_release(command);
}

static void detach_observer(struct command *command)
{
	if (command->observer)
		command->detach(command->observer);
}

void commands_disown(void)
{
	list_for_each(struct command, command, &commands, in_list) {
		if (command->is_job)
			continue;
		detach_observer(command);
		command->is_disowned = true;
		/* An upload would mistake the end of its input for the end of the file. */
		if (command->is_upload && !command->input.ended)
			command_signal(command, SIGKILL);
		command->input.ended |= command->terminal < 0;
		on_change(command);
	}
}

static void end_output(struct command_output *output)
{
	background_output_start(&output->pipe, &output->stream.ring, output->command->backlog);
	output->stream.ended = true;
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, 0) > 0;
}

static void on_output(struct watch *watch, uint32_t events)
{
	struct command_output *output = container_of(watch, struct command_output, pipe);
	const bool has_exited = output->command->pid == 0;

	if (ring_room(&output->stream.ring)) {
		ssize_t got = ring_fill(&output->stream.ring, watch->fd,
					has_exited ? output->left_after_exit : SIZE_MAX);

		if (got > 0 && has_exited)
			output->left_after_exit -= got;
		if (got == 0 || (has_exited && (got < 0 || output->left_after_exit == 0 ||
						!is_readable(watch->fd))))
			end_output(output);
	}
	on_change(output->command);
}

static void on_input_writable(struct watch *watch, uint32_t events)
{
	on_change(container_of(watch, struct command, input_pipe));
}

/* A terminal has no EOF, only Ctrl-D. The first ends any partial line, and the second the input. */
static void end_input(struct command *command)
{
	struct watch *pipe = &command->input_pipe;

	if (command->terminal >= 0 && write(pipe->fd, "\4\4", 2) < 0 && errno == EAGAIN)
		watch_set(pipe, EPOLLOUT);
	else
		watch_close(pipe);
}

/* Once the process stops reading, its input is left unacknowledged, which stops the host. */
static void feed_input(struct command *command)
{
	struct watch *pipe = &command->input_pipe;
	struct ring *ring = &command->input.ring;

	if (pipe->fd < 0)
		return;
	if (ring_used(ring) && ring_drain(ring, pipe->fd, SIZE_MAX) < 0 && errno != EAGAIN)
		watch_close(pipe);
	else if (stream_is_drained(&command->input))
		end_input(command);
	else
		watch_set(pipe, ring_used(ring) ? EPOLLOUT : 0);
}

void command_update(struct command *command)
{
	if (command->attachment)
		attachment_update(command->attachment);
	feed_input(command);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++) {
		struct command_output *output = &command->outputs[i];

		if (output->pipe.fd >= 0)
			watch_set(&output->pipe, ring_room(&output->stream.ring) ? EPOLLIN : 0);
	}
}

static bool disk_is_full(void)
{
	struct statfs fs;

	return statfs("/", &fs) == 0 && (fs.f_bavail * fs.f_bsize < FULL_DISK_BYTES || !fs.f_ffree);
}

/* A background process may hold the pipes for ever, so the streams end with what they hold now. */
static void record_exit(struct command *command, int status)
{
	command->pid = 0;
	command->result = (struct agent_exited){
		.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
		.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
	};
	cgroup_report(command->cgroup, &command->result);
	if (status && !command->result.limit && disk_is_full())
		command->result.limit = AGENT_DISK;
	watch_close(&command->input_pipe);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++) {
		struct command_output *output = &command->outputs[i];
		int waiting = PTY_BUFFER_MAX;

		if (output->pipe.fd < 0 || !is_readable(output->pipe.fd) ||
		    (command->terminal < 0 &&
		     (ioctl(output->pipe.fd, FIONREAD, &waiting) < 0 || !waiting)))
			end_output(output);
		output->left_after_exit = waiting;
	}
	on_change(command);
}

void commands_reap(void)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		list_for_each(struct command, command, &commands, in_list) {
			if (command->pid == pid)
				record_exit(command, status);
		}
	}
}

static int open_pipes(struct command *command, int child_ends[AGENT_STREAMS])
{
	struct watch *ours[] = { &command->input_pipe, &command->outputs[0].pipe,
				 &command->outputs[1].pipe };

	for (int stream = 0; stream < AGENT_STREAMS; stream++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0)
			return -1;
		ours[stream]->fd = ends[stream == AGENT_STDIN];
		child_ends[stream] = ends[stream != AGENT_STDIN];
		fd_set_nonblocking(ours[stream]->fd);
	}
	return 0;
}

void command_resize(struct command *command, struct agent_window window)
{
	command = command_target(command);
	if (command->terminal >= 0)
		ioctl(command->terminal, TIOCSWINSZ,
		      &(struct winsize){ window.rows, window.columns });
}

static int open_terminal(struct command *command, struct agent_window window,
			 int child_ends[AGENT_STREAMS])
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	const int master = command->outputs[0].pipe.fd = open("/dev/pts/ptmx", flags | O_NONBLOCK);

	if (master < 0 || unlockpt(master) < 0)
		return -1;
	command->terminal = ioctl(master, TIOCGPTPEER, flags);
	command->input_pipe.fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
	command->outputs[1].stream.ended = true;
	command_resize(command, window);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		child_ends[stream] = fcntl(command->terminal, F_DUPFD_CLOEXEC, 0);
	return child_ends[AGENT_STDERR] < 0 ? -1 : 0;
}

/* The child closes the pipe just before its exec, so the wait is short. */
static int await_exec(int fd, struct err *e)
{
	const bool is_ready = poll(&(struct pollfd){ fd, POLLIN }, 1, EXEC_TIMEOUT_MS) > 0;

	return is_ready && read(fd, e, sizeof(*e)) == sizeof(*e) ? -1 : 0;
}

static int spawn(struct command *command, const struct command_line *line, struct err *e)
{
	int child_ends[] = { -1, -1, -1 }, error_pipe[] = { -1, -1 };
	const int opened = line->wants_terminal ? open_terminal(command, line->window, child_ends) :
						  open_pipes(command, child_ends);
	pid_t pid = -1;

	if (opened == 0 && (!line->is_job || pipe2(error_pipe, O_CLOEXEC) == 0))
		pid = cgroup_fork(command->cgroup);
	if (pid == 0)
		command_exec(line, child_ends, error_pipe[1]);

	scoped_fd errors = error_pipe[0];
	fd_drop(&error_pipe[1]);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		fd_drop(&child_ends[stream]);
	if (pid < 0)
		return fail_errno(e, "start %s", line->argv[0]);
	command->pid = pid;
	return line->is_job ? await_exec(errors, e) : 0;
}

struct command *command_start(struct loop *loop, uint64_t id, const struct command_line *line,
			      struct err *e)
{
	const bool is_job = line && line->is_job;

	if (!is_job && command_count == AGENT_COMMANDS_MAX) {
		(void)fail(e, "start %s: the sandbox already has %d commands; wait for one to end",
			   line ? line->argv[0] : "a command", AGENT_COMMANDS_MAX);
		return NULL;
	}

	struct command *command = xzalloc(sizeof(*command));
	const struct command_output output = { .command = command,
					       .pipe = watch_make(loop, -1, on_output),
					       .stream = STREAM_INIT };

	*command = (struct command){
		.id = id,
		.cgroup = !line || line->is_builtin ? NULL : cgroup_take(loop, line->process_max),
		.is_job = is_job,
		.is_upload = line && line->is_builtin && strcmp(line->argv[0], BUILTIN_WRITE) == 0,
		.terminal = -1,
		.input_pipe = watch_make(loop, -1, on_input_writable),
		.input = STREAM_INIT,
		.outputs = { output, output },
	};
	list_append(&commands, &command->in_list);
	command_count += !is_job;
	if (line && spawn(command, line, e) < 0) {
		command_release(command);
		return NULL;
	}
	return command;
}

void command_signal(struct command *command, int signal)
{
	command = command_target(command);
	if (command->pid && signal == SIGKILL)
		cgroup_kill(command->cgroup);
	/* Just after the fork, the child has no process group of its own yet. */
	if (command->pid && kill(-command->pid, signal) < 0)
		kill(command->pid, signal);
}

void command_retire(struct command *command)
{
	cgroup_release(command->cgroup);
	command->cgroup = NULL;
	cgroups_prepare(command->input_pipe.loop);
	watch_close(&command->input_pipe);
	fd_drop(&command->terminal);
	ring_free(&command->input.ring);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++) {
		background_output_start(&command->outputs[i].pipe, NULL, 0);
		if (!ring_used(&command->outputs[i].stream.ring))
			ring_free(&command->outputs[i].stream.ring);
	}
}

void command_release(struct command *command)
{
	detach_observer(command);
	if (command->attachment)
		attachment_release(command->attachment);
	else
		command_signal(command, SIGKILL);
	command_retire(command);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++) {
		background_output_forget_log(&command->outputs[i].stream.ring);
		ring_free(&command->outputs[i].stream.ring);
	}
	list_remove(&command->in_list);
	command_count -= !command->is_job;
	free(command);
}
