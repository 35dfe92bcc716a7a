#include "sandbox/exec/session.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "sandbox/exec/command_lock.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/exec/result.h"
#include "sandbox/keeper/client.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/store/disk_reserve.h"

#define REDIAL_NS (5 * NS_PER_MS)
#define PAUSED_REDIAL_NS (50 * NS_PER_MS)
#define KILL_TIMEOUT_NS (2 * NS_PER_S)	  /* for the report of a command that we have killed */
#define AGENT_TIMEOUT_NS (300 * NS_PER_S) /* enough for 32 vCPUs to boot under emulation */
#define SPACE_CHECK_NS (3 * NS_PER_S)
#define ERROR_TEXT_MAX 900

/* Returns the sandbox's state, or -1. If it runs, we have a connection to its keeper. */
static int find_state(struct exec_session *session, struct err *e)
{
	if (session->monitor < 0)
		return keeper_watch_state(&session->record, &session->keeper, e);
	if (poll(&(struct pollfd){ session->monitor }, 1, 0) > 0)
		return fail(e, "the sandbox's monitor has ended");
	return SANDBOX_RUNNING;
}

void session_kill(struct exec_session *session, enum exec_end how, int code)
{
	if (session->is_killing)
		return;
	session->result = (struct exec_result){ .how = how, .code = code };
	session->is_killing = true;
	if (session->is_attachment && how == EXEC_ABANDONED) {
		session->is_over = true; /* and the job runs on */
		return;
	}
	session->is_over = session->agent.state < CONNECTION_ATTACHING;
	session->deadline = monotonic_ns() + KILL_TIMEOUT_NS;
	exec_signal(session, SIGKILL);
}

void session_observe(struct exec_session *session, int stream, const struct iov_cursor *bytes)
{
	struct buffer *text = &session->error_text;

	for (const struct iovec *iov = bytes->iov; iov < bytes->iov + bytes->count; iov++) {
		stream_digest_add(&session->digests[stream], iov->iov_base, iov->iov_len);
		if (stream == AGENT_STDERR)
			buffer_append(text, iov->iov_base,
				      min_u64(iov->iov_len, ERROR_TEXT_MAX - text->len));
	}
}

static int dial(struct exec_session *session, uint64_t now, struct err *e)
{
	const int state = find_state(session, e);
	const bool waits_out_pause = state == SANDBOX_PAUSED && !session->cancellation;

	if (state < 0)
		return -1;
	if (state != SANDBOX_RUNNING && !waits_out_pause)
		return keeper_explain_state(&session->record, state, e);
	if (session->paused_at) {
		if (session->deadline != UINT64_MAX)
			session->deadline += now - session->paused_at;
		session->last_contact = now;
	}
	session->paused_at = waits_out_pause ? now : 0;
	session->next_dial = now + (waits_out_pause ? PAUSED_REDIAL_NS : REDIAL_NS);
	if (!waits_out_pause) {
		scoped_heap char *path = path_at_fd(session->record.dir, KEEPER_VSOCK);
		agent_connection_connect(&session->agent, path);
	}
	return 0;
}

static int keep_connected(struct exec_session *session, uint64_t now, struct err *e)
{
	const struct agent_connection *agent = &session->agent;

	if (agent->state == CONNECTION_UP)
		session->last_contact = now;
	if (agent->has_exited || agent->state == CONNECTION_UP)
		return 0;
	if (agent->state == CONNECTION_DOWN && now >= session->next_dial &&
	    dial(session, now, e) < 0)
		return -1;
	if (now - session->last_contact >= AGENT_TIMEOUT_NS)
		return fail(e,
			    "the sandbox's agent has not answered for %" PRIu64 " s; "
			    "give the sandbox more memory, or check the host's load",
			    AGENT_TIMEOUT_NS / NS_PER_S);
	return 0;
}

/* Tells the user once, since the command would otherwise seem to hang. */
static int check_space(struct exec_session *session, uint64_t now, struct err *e)
{
	if (now < session->next_space_check)
		return 0;
	session->next_space_check = now + SPACE_CHECK_NS;
	/* A fork since the command began has added a top layer, so the record is read afresh. */
	if (!reserve_is_reached() || record_load(&session->record, e) < 0 ||
	    !record_waits_for_space(&session->record))
		return 0;

	(void)fail(e, "the sandbox's writes wait, since the store's disk is nearly full; free some "
		      "space");
	e->errnum = ENOSPC;
	if (session->io.fails_if_writes_wait)
		return -1;
	session->next_space_check = UINT64_MAX;
	dprintf(STDERR_FILENO, "wick: %s\n", e->text);
	return 0;
}

static void check_for_end(struct exec_session *session)
{
	const struct agent_connection *agent = &session->agent;
	struct ring *out = session_output(session, AGENT_STDOUT);
	struct ring *err = session_output(session, AGENT_STDERR);
	const bool has_output = ring_used(out) || ring_used(err);

	if (has_output && !session->output_left)
		session_kill(session, EXEC_OUTPUT_LIMIT, 0);
	if (!session->is_killing && agent->has_exited)
		session->result = exec_result_of(&agent->exited);
	if (!session->is_killing && agent->has_exited && !has_output) {
		session->is_over = true;
	} else if (!session->paused_at && monotonic_ns() >= session->deadline) {
		session->is_over |= session->is_killing;
		session_kill(session, EXEC_TIMED_OUT, 0);
	}
	if (session->is_killing) {
		out->start = out->end;
		err->start = err->end;
		session->is_over |= agent->has_exited || agent->state == CONNECTION_DOWN;
	}
}

static int poll_timeout_ms(const struct exec_session *session, uint64_t now, uint64_t until)
{
	const struct agent_connection *agent = &session->agent;

	until = min_u64(until, session->next_space_check);
	if (!session->paused_at)
		until = min_u64(until, session->deadline);
	if (!agent->has_exited && agent->state == CONNECTION_DOWN)
		until = min_u64(until, session->next_dial);
	else if (!agent->has_exited && agent->state != CONNECTION_UP)
		until = min_u64(until, session->last_contact + AGENT_TIMEOUT_NS);
	return until <= now ? 0 : (int)min_u64((until - now) / NS_PER_MS + 1, INT_MAX);
}

/* Waits for one of @fds, of which the agent's is set here, and moves what can be moved. */
static int poll_once(struct exec_session *session, struct pollfd *fds, uint64_t until,
		     struct err *e)
{
	struct agent_connection *agent = &session->agent;
	const uint64_t now = monotonic_ns();

	if (keep_connected(session, now, e) < 0 || check_space(session, now, e) < 0)
		return -1;
	agent_connection_send(agent);
	fds[POLL_AGENT] = (struct pollfd){ agent->fd, agent_connection_events(agent) };
	if (session->meanwhile)
		fds[POLL_MEANWHILE] = (struct pollfd){ session->meanwhile->epoll_fd, POLLIN };
	if (!session->cancellation)
		descriptors_choose_events(session, fds);
	if (poll(fds, POLL_COUNT, poll_timeout_ms(session, now, until)) < 0 && errno != EINTR)
		return fail_errno(e, "wait for the command");
	if (agent->state == CONNECTION_UP)
		session->last_contact = monotonic_ns();
	if (fds[POLL_MEANWHILE].revents)
		loop_turn(session->meanwhile, 0);

	if (!session->cancellation && descriptors_read(session, fds, e) < 0)
		return -1;
	if ((fds[POLL_AGENT].revents & ~POLLOUT) && agent_connection_receive(agent, e) < 0)
		return -1;
	if (!session->cancellation && descriptors_write(session, fds, e) < 0)
		return -1;
	check_for_end(session);
	return 0;
}

int exec_wait(struct exec_session *session, uint64_t until, struct err *e)
{
	const struct cancellation *cancellation = session->cancellation;
	const uint64_t deadline = cancellation ? cancellation->deadline : 0;
	struct pollfd fds[POLL_COUNT] = { [0 ... POLL_COUNT - 1] = { .fd = -1 } };

	if (deadline && monotonic_ns() >= deadline)
		return fail_as(e, ERR_TIMED_OUT, "the sandbox has not finished in time");
	if (cancellation && !session->is_over)
		check_for_end(session); /* the caller may have read the last output */
	if (session->is_over)
		return 1;
	if (cancellation && cancellation->events)
		fds[POLL_INTERRUPTION] = (struct pollfd){ cancellation->fd, cancellation->events };
	if (poll_once(session, fds, min_u64(until ?: UINT64_MAX, deadline ?: UINT64_MAX), e) < 0) {
		e->code = ERR_UNREACHABLE;
		return -1;
	}
	if (cancellation && !session->is_over && fds[POLL_INTERRUPTION].revents)
		return fail_as(e, ERR_CANCELLED, "the caller has gone");
	return session->is_over;
}

int session_run(struct exec_session *session, struct err *e)
{
	while (!session->is_over) {
		if (exec_wait(session, 0, e) < 0)
			return -1;
	}
	return 0;
}

int session_check_success(struct exec_session *session, struct err *e)
{
	const struct exec_result *result = &session->result;
	const struct buffer *text = &session->error_text;

	switch (result->how) {
	case EXEC_EXITED:
		if (!result->code)
			return 0;
		text_sanitize((char *)text->bytes, text->len);
		(void)fail_as(e, ERR_GUEST, "%.*s", (int)text->len, (char *)text->bytes ?: "");
		e->errnum = result->code;
		return -1;
	case EXEC_KILLED:
		(void)fail_as(e, ERR_GUEST, "signal %d ended it; give the sandbox more memory",
			      result->code);
		e->errnum = ENOMEM;
		return -1;
	case EXEC_TIMED_OUT:
		return fail_as(e, ERR_TIMED_OUT, "the sandbox took over %" PRIu64 " s",
			       (monotonic_ns() - session->began) / NS_PER_S);
	case EXEC_OUTPUT_LIMIT:
		return fail_as(e, ERR_TOO_LARGE, "the sandbox sent more than it was asked for");
	default:
		return fail_as(e, ERR_CANCELLED, "it was interrupted");
	}
}

static void describe_mounts(const struct record *record, struct buffer *to)
{
	const struct agent_mounts mounts = { .count = mounts_count(record) };

	if (!mounts.count)
		return;
	buffer_append(to, &mounts, sizeof(mounts));
	buffer_append(to, mounts_user(record), strlen(mounts_user(record)) + 1);
	for (size_t i = 0; i < mounts.count; i++) {
		const struct mount mount = mounts_at(record, i);
		const uint32_t flags = (mount.is_read_only ? AGENT_MOUNT_READ_ONLY : 0) |
				       (mount.is_file ? AGENT_MOUNT_FILE : 0) |
				       (mount.source ? AGENT_MOUNT_LIVE : 0);

		buffer_append(to, &flags, sizeof(flags));
		buffer_append(to, mount.path, strlen(mount.path) + 1);
	}
}

static int start(struct exec_session *session, const struct command_spec *command,
		 uint64_t releases, struct err *e)
{
	const struct record *record = &session->record;
	const bool is_keepers = session->monitor >= 0;
	const struct agent_start header = {
		.id = session->command_id,
		.window = command->window.columns ? command->window : descriptors_window(session),
		.process_max = is_keepers ? 0 : record->limits.processes,
		.releases = releases,
	};
	const int state = find_state(session, e);

	if (state < 0)
		return -1;
	if (state != SANDBOX_RUNNING)
		return keeper_explain_state(record, state, e);
	if (!command->skips_audit && audit_command_start(session, command, e) < 0)
		return -1;
	if (!is_keepers) {
		session->command_lock = command_lock_take(record, session->command_id, e);
		if (session->command_lock < 0)
			return -1;
	}
	if (agent_connection_init(&session->agent, command, header, e) < 0)
		return -1;
	session->agent.identity = record->identity;
	describe_mounts(record, &session->agent.mounts);
	session->began = session->last_contact = monotonic_ns();
	if (session->io.timeout_ns)
		session->deadline = session->began + session->io.timeout_ns;
	if (session->cancellation)
		return 0;
	if (!session->io.on_output)
		session->next_space_check = session->began + SPACE_CHECK_NS;
	descriptors_open(session);
	return 0;
}

struct exec_session *session_open(const struct record *record, const struct command_spec *command,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  const struct keeper_exec *keeper, struct err *e)
{
	/* The digests' states need more alignment than malloc() gives. */
	struct exec_session *session = aligned_alloc(_Alignof(struct exec_session),
						     sizeof(*session));

	if (!session)
		abort();
	*session = (struct exec_session){
		.record = record_copy(record),
		.agent = { .fd = -1, .has_terminal = command->wants_terminal },
		.command_id = store_random() | 1,
		.keeper = -1,
		.monitor = keeper ? keeper->monitor : -1,
		.meanwhile = keeper ? keeper->meanwhile : NULL,
		.command_lock = -1,
		.is_attachment = command->job,
		.follows_job = command->job && (command->job->flags & ATTACHMENT_FOLLOWS),
		.cancellation = cancellation,
		.records.message_max = AGENT_REPLY_MAX,
		.io = io ? *io : (struct exec_io){ .fds = { -1, -1, -1 } },
		.endpoints = { [0 ... AGENT_STREAMS - 1] = { .reopened = -1 } },
		.output_left = io && io->output_max ? io->output_max : UINT64_MAX,
		.deadline = UINT64_MAX,
		.next_space_check = UINT64_MAX,
		.job_file = -1,
	};
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		stream_digest_begin(&session->digests[stream],
				    command->skips_audit ? 0 : record->limits.audit_bytes);
	if (start(session, command, keeper ? keeper->releases : 0, e) == 0)
		return session;
	session_close(session, e);
	if (e->code != ERR_INVALID)
		e->code = ERR_UNREACHABLE;
	return NULL;
}

struct exec_result session_close(struct exec_session *session, const struct err *failure)
{
	struct exec_result result = session->result;
	const bool is_released = session->agent.state == CONNECTION_UP;

	if (!session->is_over)
		result = (struct exec_result){ .how = EXEC_ABANDONED, .code = SIGHUP };
	result.duration_ns = monotonic_ns() - session->began;
	result.peak_memory = session->agent.exited.peak_memory;
	agent_connection_release(&session->agent);
	if (is_released && session->command_lock >= 0)
		command_lock_remove(&session->record, session->command_id);
	if (session->labels)
		audit_command_end(session, &result, failure);
	if (session->job_file >= 0)
		job_file_remove(&session->record, session->command_id);

	for (int stream = 0; stream < AGENT_STREAMS; stream++) {
		fd_drop(&session->endpoints[stream].reopened);
		buffer_free(&session->digests[stream].kept);
	}
	fd_drop(&session->job_file);
	fd_drop(&session->command_lock);
	fd_drop(&session->keeper);
	agent_connection_free(&session->agent);
	channel_clear(&session->records);
	buffer_free(&session->error_text);
	json_decref(session->labels);
	record_copy_free(&session->record);
	free(session);
	return result;
}
