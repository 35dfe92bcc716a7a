#include "guest/agent/job.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "base/timer.h"
#include "guest/agent/builtins/file_info.h"

#define OUTPUTS 2
#define OLD_ENDS_MAX 1024

struct job {
	struct list in_all, taps;
	struct command *command;
	pid_t pid; /* also after its exit */
	bool has_terminal;
	struct timer deadline;
	char *note;

	uint64_t began;
	bool is_past_deadline;
	struct agent_job_end end; /* its pid is 0 until then */
	void *waiter;
	job_end_fn *tell_waiter;
};

struct tap {
	struct list in_job;
	struct job *job;
	struct command *command;
	uint32_t flags;
	bool has_terminal;
	uint64_t next[OUTPUTS], last[OUTPUTS]; /* what it takes of the job's output */
};

static struct list jobs = { .next = &jobs, .prev = &jobs }; /* oldest first */
/* Of forgotten jobs, since the host may ask late. */
static struct agent_job_end old_ends[OLD_ENDS_MAX];
static size_t forgotten_count;

static bool is_over(const struct job *job)
{
	const struct command *command = job->command;

	return !command->pid && command->outputs[0].stream.ended &&
	       command->outputs[1].stream.ended;
}

static size_t move(const struct ring *from, uint64_t position, uint64_t end, struct ring *to)
{
	struct iovec storage[2];
	struct iov_cursor due = ring_peek(from, position, storage);

	iov_limit(&due, min_u64(end - position, ring_room(to)));
	for (int i = 0; i < due.count; i++)
		(void)!ring_append(to, due.iov[i].iov_base, due.iov[i].iov_len);
	return due.len;
}

static void end_tap(struct command *command, struct agent_exited result)
{
	command->result = result;
	for (size_t i = 0; i < OUTPUTS; i++)
		command->outputs[i].stream.ended = true;
}

static void fail_tap(struct command *command, const struct err *e)
{
	(void)!ring_append(&command->outputs[1].stream.ring, e->text, strlen(e->text));
	end_tap(command, (struct agent_exited){ .exit_code = e->errnum ?: EIO });
}

/* Keeps the backlog or, if the job has none, what a tap has yet to take. */
static void make_room(struct job *job)
{
	const size_t backlog = job->command->backlog;

	for (size_t i = 0; i < OUTPUTS; i++) {
		struct ring *ring = &job->command->outputs[i].stream.ring;
		uint64_t start = ring->end - min_u64(ring_used(ring), backlog);

		list_for_each(struct tap, tap, &job->taps, in_job) {
			if (!backlog && tap->next[i] < tap->last[i])
				start = min_u64(start, tap->next[i]);
		}
		ring->start = start;
	}
	command_update(job->command);
	if (is_over(job) && !list_linked(&job->taps)) {
		timer_close(&job->deadline);
		command_retire(job->command);
	}
}

/* Returns false if there is input, and the process takes none. */
static bool pass_input(struct tap *tap)
{
	struct command *target = tap->job->command;
	struct ring *ring = &tap->command->input.ring;

	for (size_t moved = 1; moved && ring_used(ring);) {
		if (target->input.ended || target->input_pipe.fd < 0) {
			ring->start = ring->end;
			return false;
		}
		moved = move(ring, ring->start, ring->end, &target->input.ring);
		ring->start += moved;
		command_update(target);
	}
	if ((tap->flags & ATTACHMENT_ENDS_INPUT) && stream_is_drained(&tap->command->input))
		target->input.ended = true;
	return true;
}

/* Tells the reader on its standard error. Returns false while that has no room. */
static bool tell_of_drop(struct tap *tap, size_t output, uint64_t len)
{
	static const char *const names[OUTPUTS] = { "standard output", "standard error" };
	const struct job *job = tap->job;
	const uint64_t kept_mib = job->command->backlog / MiB;
	scoped_heap char *kept = kept_mib ? xasprintf("only the last %" PRIu64 " MiB", kept_mib) :
					    xstrdup("none of it");
	scoped_heap char *line =
		xasprintf("wick: %" PRIu64
			  " bytes of job %d's %s were dropped, since the sandbox keeps %s; "
			  "have the job write to a file%s",
			  len, job->pid, names[output], kept, tap->has_terminal ? "\r\n" : "\n");

	return ring_append(&tap->command->outputs[1].stream.ring, line, strlen(line));
}

/* Returns whether the tap has all that is there for it. */
static bool pass_output(struct tap *tap, size_t output)
{
	const struct ring *ring = &tap->job->command->outputs[output].stream.ring;
	struct ring *to = &tap->command->outputs[output].stream.ring;
	uint64_t *next = &tap->next[output];

	/* What the job has left in the background may print for ever. */
	if (is_over(tap->job))
		tap->last[output] = min_u64(tap->last[output], ring->end);

	const uint64_t start = min_u64(ring->start, tap->last[output]);
	const uint64_t end = min_u64(ring->end, tap->last[output]);
	if (*next < start) {
		/* The gap grows while the reader stalls, and one notice is to cover all of it. */
		if (!ring_room(to) || !tell_of_drop(tap, output, start - *next))
			return false;
		*next = start;
	}
	if (*next < end)
		*next += move(ring, *next, end, to);
	return *next >= end;
}

static void serve(struct tap *tap)
{
	const struct command *target = tap->job->command;
	struct command *command = tap->command;
	const bool follows = tap->flags & ATTACHMENT_FOLLOWS, took_input = pass_input(tap);
	bool has_all = true;
	struct err e;

	if (command->outputs[0].stream.ended)
		return;
	for (size_t i = 0; i < OUTPUTS; i++)
		has_all &= pass_output(tap, i);
	if (!took_input && !follows) {
		err_set(&e, ERR_OTHER, EPIPE, "write to process %d", tap->job->pid);
		(void)advise(&e, "start it with its input open");
		fail_tap(command, &e);
	} else if (has_all && (follows ? is_over(tap->job) : stream_is_drained(&command->input))) {
		end_tap(command, follows ? target->result : (struct agent_exited){ 0 });
	}
}

void tap_update(struct tap *tap)
{
	serve(tap);
	make_room(tap->job);
}

static void note_end(struct job *job)
{
	const struct agent_exited *result = &job->command->result;

	job->end.pid = job->pid;
	job->end.has_timed_out = job->is_past_deadline && result->signal == SIGKILL;
	job->end.duration_ns = monotonic_ns() - job->began;
	job->end.result = *result;
	if (job->waiter)
		job->tell_waiter(job->waiter, &job->end);
}

static void on_news(void *listener)
{
	struct job *job = listener;

	if (!job->command->pid && !job->end.pid)
		note_end(job);
	list_for_each(struct tap, tap, &job->taps, in_job) {
		serve(tap);
		if (tap->command->listener)
			tap->command->notify(tap->command->listener);
	}
	make_room(job);
}

void tap_release(struct tap *tap)
{
	list_remove(&tap->in_job);
	make_room(tap->job);
	free(tap);
}

struct command *tap_target(const struct tap *tap)
{
	return tap ? tap->job->command : NULL;
}

struct agent_job_info tap_describe(const struct tap *tap)
{
	return (struct agent_job_info){ .pid = tap->job->pid,
					.has_terminal = tap->job->has_terminal };
}

const struct agent_job_end *tap_job_end(const struct tap *tap)
{
	return tap && (tap->flags & ATTACHMENT_FOLLOWS) && is_over(tap->job) ? &tap->job->end :
									       NULL;
}

bool job_await(uint64_t id, void *waiter, job_end_fn *tell, struct agent_job_end *end)
{
	list_for_each(struct job, job, &jobs, in_all) {
		if (job->end.id != id)
			continue;
		job->waiter = waiter;
		job->tell_waiter = tell;
		*end = job->end;
		return job->end.pid != 0;
	}
	*end = (struct agent_job_end){ .id = id };
	for (size_t i = 0; i < min_u64(forgotten_count, OLD_ENDS_MAX); i++) {
		if (old_ends[i].id == id)
			*end = old_ends[i];
	}
	return true;
}

void jobs_forget_waiter(const void *waiter)
{
	list_for_each(struct job, job, &jobs, in_all) {
		if (job->waiter == waiter)
			job->waiter = NULL;
	}
}

static void on_deadline(struct watch *watch, uint32_t events)
{
	struct job *job = container_of(timer_expired(watch), struct job, deadline);

	job->is_past_deadline = true;
	command_signal(job->command, SIGKILL);
}

size_t jobs_running(void)
{
	size_t count = 0;

	list_for_each(struct job, job, &jobs, in_all)
		count += !is_over(job);
	return count;
}

/* Those with a backlog are counted apart, so that many short jobs cannot push a log out. */
static void forget_old_jobs(void)
{
	size_t seen[2] = { 0 };

	for (struct list *at = jobs.prev; at != &jobs;) {
		struct job *job = container_of(at, struct job, in_all);

		at = at->prev;
		if (!is_over(job) || list_linked(&job->taps) ||
		    ++seen[job->command->backlog != 0] < AGENT_ENDED_JOBS_MAX)
			continue;
		old_ends[forgotten_count++ % OLD_ENDS_MAX] = job->end;
		job->command->listener = NULL;
		command_release(job->command);
		list_remove(&job->in_all);
		free(job->note);
		free(job);
	}
}

static struct job *start_job(struct loop *loop, uint64_t id, const struct command_line *line,
			     const struct agent_attachment *how, const char *note, struct err *e)
{
	if (jobs_running() == AGENT_COMMANDS_MAX) {
		err_set(e, ERR_OTHER, EAGAIN, "start another job beside %d", AGENT_COMMANDS_MAX);
		return NULL;
	}
	forget_old_jobs();

	struct command *command = command_start(loop, 0, line, e);
	if (!command)
		return NULL;

	struct job *job = xzalloc(sizeof(*job));
	*job = (struct job){ .command = command,
			     .pid = command->pid,
			     .has_terminal = line->wants_terminal,
			     .deadline = TIMER_INIT,
			     .note = xstrdup(note),
			     .began = monotonic_ns(),
			     .end.id = id };
	list_init(&job->taps);
	list_append(&jobs, &job->in_all);
	command->listener = job;
	command->notify = on_news;
	command->backlog = min_u64(how->backlog, AGENT_BACKLOG_MAX);
	for (size_t i = 0; i < OUTPUTS; i++)
		command->outputs[i].stream.ring.capacity += command->backlog;
	if (how->timeout_ms && timer_open(&job->deadline, loop, on_deadline) == 0)
		timer_fire_by(&job->deadline, monotonic_ns() + how->timeout_ms * NS_PER_MS);
	return job;
}

static struct job *find_job(const struct agent_attachment *how, struct err *e)
{
	const bool wants_output = how->flags & (ATTACHMENT_FOLLOWS | ATTACHMENT_REPLAYS);
	struct job *newest = NULL;

	list_for_each(struct job, job, &jobs, in_all) {
		if ((uint32_t)job->pid == how->pid && (wants_output || !is_over(job)))
			newest = job;
	}
	if (!newest)
		err_set(e, ERR_OTHER, ESRCH, "find process %u in the sandbox", how->pid);
	return newest;
}

/* A new viewer has a blank screen, and Linux sends this only if the size has changed. */
static void ask_for_redraw(const struct job *job)
{
	const pid_t foreground = tcgetpgrp(job->command->outputs[0].pipe.fd);

	if (foreground > 0)
		kill(-foreground, SIGWINCH);
}

struct command *tap_start(struct loop *loop, uint64_t id, const struct command_line *line,
			  const struct agent_attachment *how, const char *note, struct err *e)
{
	struct command *command = command_start(loop, id, NULL, e);

	if (!command)
		return NULL;

	struct job *job = line->arguments[0] ? start_job(loop, id, line, how, note, e) :
					       find_job(how, e);
	if (!job) {
		fail_tap(command, e);
		return command;
	}

	struct tap *tap = command->tap = xzalloc(sizeof(*tap));
	*tap = (struct tap){ .job = job,
			     .command = command,
			     .flags = how->flags,
			     .has_terminal = line->wants_terminal };
	for (size_t i = 0; i < OUTPUTS; i++) {
		const struct ring *ring = &job->command->outputs[i].stream.ring;

		tap->next[i] = how->flags & ATTACHMENT_REPLAYS ? 0 : ring->end;
		tap->last[i] = how->flags & ATTACHMENT_FOLLOWS ? UINT64_MAX : ring->end;
	}
	list_append(&job->taps, &tap->in_job);
	if (!line->arguments[0] && line->wants_terminal && (how->flags & ATTACHMENT_FOLLOWS))
		ask_for_redraw(job);
	return command;
}

int jobs_list(struct err *e)
{
	list_for_each(struct job, job, &jobs, in_all) {
		const struct agent_job fixed = { .process = { .pid = job->pid,
							      .has_terminal = job->has_terminal },
						 .is_over = is_over(job),
						 .result = job->command->result };

		if (record_write(&fixed, sizeof(fixed), job->note, strlen(job->note) + 1, e) < 0)
			return -1;
	}
	return 0;
}
