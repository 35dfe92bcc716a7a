#include "guest/agent/job.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/timer.h"
#include "guest/agent/builtin.h"

#define OUTPUTS 2
#define OLD_ENDS_MAX 1024

struct job {
	struct list in_list, attachments;
	struct command *command;
	struct agent_job_info info; /* keeps the pid after the exit */
	struct timer deadline;
	char *note;

	uint64_t started_at;
	bool is_past_deadline;
	struct agent_job_end end; /* its pid is 0 while the job runs */
	void *waiter;
	job_end_fn *on_end;
};

struct attachment {
	struct list in_job;
	struct job *job;
	struct command *command;
	uint32_t flags;
	bool has_terminal;
	uint64_t next[OUTPUTS], last[OUTPUTS]; /* the range of the job's output to copy */
};

static struct list jobs = { .next = &jobs, .prev = &jobs }; /* oldest first */
/* How the forgotten jobs ended, since the host may ask late. */
static struct agent_job_end old_ends[OLD_ENDS_MAX];
static size_t forgotten_count;

static bool is_over(const struct job *job)
{
	const struct command *command = job->command;

	return !command->pid && command->outputs[0].stream.ended &&
	       command->outputs[1].stream.ended;
}

static size_t copy_ring(const struct ring *from, uint64_t position, uint64_t end, struct ring *to)
{
	struct iovec storage[2];
	struct iov_cursor unread = ring_peek(from, position, storage);

	iov_limit(&unread, min_u64(end - position, ring_room(to)));
	for (int i = 0; i < unread.count; i++)
		(void)!ring_append(to, unread.iov[i].iov_base, unread.iov[i].iov_len);
	return unread.len;
}

static void end_attachment(struct command *command, struct agent_exited result)
{
	command->result = result;
	for (size_t i = 0; i < OUTPUTS; i++)
		command->outputs[i].stream.ended = true;
}

static void fail_attachment(struct command *command, const struct err *e)
{
	(void)!ring_append(&command->outputs[1].stream.ring, e->text, strlen(e->text));
	end_attachment(command, (struct agent_exited){ .exit_code = e->errnum ?: EIO });
}

/* Discards all output but the backlog or, without a backlog, what an attachment still needs. */
static void trim_output(struct job *job)
{
	const size_t backlog = job->command->backlog;

	for (size_t i = 0; i < OUTPUTS; i++) {
		struct ring *ring = &job->command->outputs[i].stream.ring;
		uint64_t start = ring->end - min_u64(ring_used(ring), backlog);

		list_for_each(struct attachment, attachment, &job->attachments, in_job) {
			if (!backlog && attachment->next[i] < attachment->last[i])
				start = min_u64(start, attachment->next[i]);
		}
		ring->start = start;
	}
	command_update(job->command);
	if (is_over(job) && !list_linked(&job->attachments)) {
		timer_close(&job->deadline);
		command_retire(job->command);
	}
}

/* Returns false if there is input, and the process accepts none. */
static bool forward_input(struct attachment *attachment)
{
	struct command *target = attachment->job->command;
	struct ring *ring = &attachment->command->input.ring;

	for (size_t moved = 1; moved && ring_used(ring);) {
		if (target->input.ended || target->input_pipe.fd < 0) {
			ring->start = ring->end;
			return false;
		}
		moved = copy_ring(ring, ring->start, ring->end, &target->input.ring);
		ring->start += moved;
		command_update(target);
	}
	if ((attachment->flags & ATTACHMENT_ENDS_INPUT) &&
	    stream_is_drained(&attachment->command->input))
		target->input.ended = true;
	return true;
}

/* Writes a notice to the reader's standard error. Returns false while that is full. */
static bool report_dropped(struct attachment *attachment, size_t output, uint64_t len)
{
	static const char *const names[OUTPUTS] = { "standard output", "standard error" };
	const struct job *job = attachment->job;
	const uint64_t kept_mib = job->command->backlog / MiB;
	scoped_heap char *kept = kept_mib ? xasprintf("only the last %" PRIu64 " MiB", kept_mib) :
					    xstrdup("none of it");
	scoped_heap char *line = xasprintf(
		"wick: %" PRIu64 " bytes of job %u's %s were dropped, since the sandbox keeps %s; "
		"have the job write to a file%s",
		len, job->info.pid, names[output], kept, attachment->has_terminal ? "\r\n" : "\n");

	return ring_append(&attachment->command->outputs[1].stream.ring, line, strlen(line));
}

/* Returns whether the attachment has caught up with the job's output. */
static bool forward_output(struct attachment *attachment, size_t output)
{
	const struct ring *ring = &attachment->job->command->outputs[output].stream.ring;
	struct ring *to = &attachment->command->outputs[output].stream.ring;
	uint64_t *next = &attachment->next[output];

	/* A process that the job has left in the background may print for ever. */
	if (is_over(attachment->job))
		attachment->last[output] = min_u64(attachment->last[output], ring->end);

	const uint64_t start = min_u64(ring->start, attachment->last[output]);
	const uint64_t end = min_u64(ring->end, attachment->last[output]);
	if (*next < start) {
		/* The gap grows while the reader stalls, and a single notice should cover it. */
		if (!ring_room(to) || !report_dropped(attachment, output, start - *next))
			return false;
		*next = start;
	}
	if (*next < end)
		*next += copy_ring(ring, *next, end, to);
	return *next >= end;
}

static void forward_streams(struct attachment *attachment)
{
	const struct command *target = attachment->job->command;
	struct command *command = attachment->command;
	const bool follows = attachment->flags & ATTACHMENT_FOLLOWS,
		   took_input = forward_input(attachment);
	bool is_caught_up = true;
	struct err e;

	if (command->outputs[0].stream.ended)
		return;
	for (size_t i = 0; i < OUTPUTS; i++)
		is_caught_up &= forward_output(attachment, i);
	if (!took_input && !follows) {
		err_set(&e, ERR_OTHER, EPIPE, "write to process %u", attachment->job->info.pid);
		(void)advise(&e, "start it with its input open");
		fail_attachment(command, &e);
	} else if (is_caught_up &&
		   (follows ? is_over(attachment->job) : stream_is_drained(&command->input))) {
		end_attachment(command, follows ? target->result : (struct agent_exited){ 0 });
	}
}

void attachment_update(struct attachment *attachment)
{
	forward_streams(attachment);
	trim_output(attachment->job);
}

static void record_end(struct job *job)
{
	const struct agent_exited *result = &job->command->result;

	job->end.pid = job->info.pid;
	job->end.has_timed_out = job->is_past_deadline && result->signal == SIGKILL;
	job->end.duration_ns = monotonic_ns() - job->started_at;
	job->end.result = *result;
	if (job->waiter)
		job->on_end(job->waiter, &job->end);
}

static void on_job_change(void *observer)
{
	struct job *job = observer;

	if (!job->command->pid && !job->end.pid)
		record_end(job);
	list_for_each(struct attachment, attachment, &job->attachments, in_job) {
		forward_streams(attachment);
		if (attachment->command->observer)
			attachment->command->notify(attachment->command->observer);
	}
	trim_output(job);
}

void attachment_release(struct attachment *attachment)
{
	list_remove(&attachment->in_job);
	trim_output(attachment->job);
	free(attachment);
}

struct command *command_target(struct command *command)
{
	return command->attachment ? command->attachment->job->command : command;
}

const struct agent_job_info *attachment_job_info(const struct attachment *attachment)
{
	return &attachment->job->info;
}

const struct agent_job_end *attachment_job_end(const struct attachment *attachment)
{
	if (!attachment || !(attachment->flags & ATTACHMENT_FOLLOWS) || !is_over(attachment->job))
		return NULL;
	return &attachment->job->end;
}

bool job_await(uint64_t id, void *waiter, job_end_fn *on_end, struct agent_job_end *end)
{
	list_for_each(struct job, job, &jobs, in_list) {
		if (job->end.id != id)
			continue;
		job->waiter = waiter;
		job->on_end = on_end;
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
	list_for_each(struct job, job, &jobs, in_list) {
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

static size_t count_running(void)
{
	size_t count = 0;

	list_for_each(struct job, job, &jobs, in_list)
		count += !is_over(job);
	return count;
}

/* Jobs with a backlog are counted separately, so that many short jobs cannot push a log out. */
static void forget_old_jobs(void)
{
	size_t seen[2] = { 0 };

	for (struct list *at = jobs.prev; at != &jobs;) {
		struct job *job = container_of(at, struct job, in_list);

		at = at->prev;
		if (!is_over(job) || list_linked(&job->attachments) ||
		    ++seen[job->command->backlog != 0] < AGENT_ENDED_JOBS_MAX)
			continue;
		old_ends[forgotten_count++ % OLD_ENDS_MAX] = job->end;
		job->command->observer = NULL;
		command_release(job->command);
		list_remove(&job->in_list);
		free(job->note);
		free(job);
	}
}

static struct job *start_job(struct loop *loop, uint64_t id, const struct command_line *line,
			     const struct agent_attachment *request, const char *note,
			     struct err *e)
{
	if (count_running() == AGENT_COMMANDS_MAX) {
		err_set(e, ERR_OTHER, EAGAIN, "start another job beside %d", AGENT_COMMANDS_MAX);
		return NULL;
	}
	forget_old_jobs();

	struct command *command = command_start(loop, 0, line, e);
	if (!command)
		return NULL;

	struct job *job = xzalloc(sizeof(*job));
	*job = (struct job){ .command = command,
			     .info = { .pid = command->pid, .has_terminal = line->wants_terminal },
			     .deadline = TIMER_INIT,
			     .note = xstrdup(note),
			     .started_at = monotonic_ns(),
			     .end.id = id };
	list_init(&job->attachments);
	list_append(&jobs, &job->in_list);
	command->observer = job;
	command->notify = on_job_change;
	command->backlog = min_u64(request->backlog, AGENT_BACKLOG_MAX);
	for (size_t i = 0; i < OUTPUTS; i++)
		command->outputs[i].stream.ring.capacity += command->backlog;
	if (request->timeout_ms && timer_open(&job->deadline, loop, on_deadline) == 0)
		timer_fire_by(&job->deadline, monotonic_ns() + request->timeout_ms * NS_PER_MS);
	return job;
}

static struct job *find_job(const struct agent_attachment *request, struct err *e)
{
	const bool wants_output = request->flags & (ATTACHMENT_FOLLOWS | ATTACHMENT_REPLAYS);
	struct job *newest = NULL;

	list_for_each(struct job, job, &jobs, in_list) {
		if (job->info.pid == request->pid && (wants_output || !is_over(job)))
			newest = job;
	}
	if (!newest)
		err_set(e, ERR_OTHER, ESRCH, "find process %u in the sandbox", request->pid);
	return newest;
}

/* A new viewer has a blank screen, and Linux sends SIGWINCH only when the size changes. */
static void ask_for_redraw(const struct job *job)
{
	const pid_t foreground = tcgetpgrp(job->command->outputs[0].pipe.fd);

	if (foreground > 0)
		kill(-foreground, SIGWINCH);
}

struct command *attachment_start(struct loop *loop, uint64_t id, const struct command_line *line,
				 const struct agent_attachment *request, const char *note,
				 struct err *e)
{
	struct command *command = command_start(loop, id, NULL, e);

	if (!command)
		return NULL;

	const bool is_new = line->argv[0];
	struct job *job = is_new ? start_job(loop, id, line, request, note, e) :
				   find_job(request, e);
	if (!job) {
		fail_attachment(command, e);
		return command;
	}

	struct attachment *attachment = command->attachment = xzalloc(sizeof(*attachment));
	*attachment = (struct attachment){ .job = job,
					   .command = command,
					   .flags = request->flags,
					   .has_terminal = line->wants_terminal };
	for (size_t i = 0; i < OUTPUTS; i++) {
		const struct ring *ring = &job->command->outputs[i].stream.ring;

		attachment->next[i] = request->flags & ATTACHMENT_REPLAYS ? 0 : ring->end;
		attachment->last[i] = request->flags & ATTACHMENT_FOLLOWS ? UINT64_MAX : ring->end;
	}
	list_append(&job->attachments, &attachment->in_job);
	if (!is_new && line->wants_terminal && (request->flags & ATTACHMENT_FOLLOWS))
		ask_for_redraw(job);
	return command;
}

/* The built-in's process has a copy of the agent's memory, and so of the jobs. */
int jobs_list(char **argv, const struct user *user, struct err *e)
{
	list_for_each(struct job, job, &jobs, in_list) {
		const struct agent_job fixed = { .process = job->info,
						 .is_over = is_over(job),
						 .result = job->command->result };

		if (builtin_reply_record(&fixed, sizeof(fixed), job->note, strlen(job->note) + 1,
					 e) < 0)
			return -1;
	}
	return 0;
}
