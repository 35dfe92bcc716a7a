/* The calls of sandbox/exec.h that read and write a command's streams through buffers. */
#include "sandbox/exec/session.h"

void exec_close(struct exec_session **session)
{
	if (*session)
		session_close(*session, NULL);
	*session = NULL;
}

bool exec_is_over(const struct exec_session *session)
{
	return session->is_over;
}

const struct exec_result *exec_result(const struct exec_session *session)
{
	return session->agent.has_exited ? &session->result : NULL;
}

struct agent_job_info exec_job(const struct exec_session *session)
{
	return session->agent.job_info;
}

size_t exec_read(struct exec_session *session, int stream, struct buffer *to, size_t max)
{
	struct ring *ring = session_output(session, stream);
	struct iovec storage[2];
	struct iov_cursor bytes = ring_peek(ring, ring->start, storage);

	iov_limit(&bytes, max);
	session_observe(session, stream, &bytes);
	for (int i = 0; i < bytes.count; i++)
		buffer_append(to, bytes.iov[i].iov_base, bytes.iov[i].iov_len);
	ring->start += bytes.len;
	return bytes.len;
}

void exec_end_input(struct exec_session *session)
{
	session->agent.input.ended = true;
}

void exec_signal(struct exec_session *session, int signal)
{
	buffer_append_u8(&session->agent.signals, signal);
}

/* Ends the session of a command that has exited, and fails unless it has succeeded. */
static int check_exit(struct exec_session *session, struct err *e)
{
	scoped_buffer discarded = { 0 };

	exec_read(session, AGENT_STDERR, &discarded, SIZE_MAX);
	session->is_over = true;
	return session_check_success(session, e);
}

int exec_send(struct exec_session *session, const void *bytes, size_t len, struct err *e)
{
	struct ring *ring = &session->agent.input.ring;

	for (size_t done = 0; done < len;) {
		const char *next = (const char *)bytes + done;
		const size_t step = min_u64(len - done, ring_room(ring));

		if (session->agent.has_exited)
			return check_exit(session, e);
		if (step && ring_append(ring, next, step))
			stream_digest_add(&session->digests[AGENT_STDIN], next, step);
		done += step;
		/* A time in the past sends the last bytes without waiting. */
		if (exec_wait(session, done == len, e) < 0)
			return -1;
	}
	return 0;
}

ssize_t exec_receive(struct exec_session *session, struct buffer *to, size_t max, uint64_t until,
		     struct err *e)
{
	for (;;) {
		const size_t got = exec_read(session, AGENT_STDOUT, to, max);

		if (got)
			return (ssize_t)got;
		if (session->agent.has_exited)
			return check_exit(session, e);
		if (until && monotonic_ns() >= until)
			return 0;
		if (exec_wait(session, until, e) < 0)
			return -1;
	}
}

int exec_receive_record(struct exec_session *session, struct message *record, uint64_t until,
			struct err *e)
{
	struct channel *records = &session->records;
	int result;

	while ((result = channel_next(records, record)) == 0) {
		buffer_consume(&records->input, records->input_used);
		records->input_used = 0;

		const ssize_t got = exec_receive(session, &records->input, AGENT_REPLY_MAX, until,
						 e);
		if (got <= 0)
			return (int)got;
	}
	if (result < 0 || record->type != AGENT_RECORD)
		return fail(e, "the sandbox's agent broke the protocol");
	return 1;
}

int exec_finish(struct exec_session *session, struct buffer *to, size_t max, struct err *e)
{
	ssize_t got;

	exec_end_input(session);
	while ((got = exec_receive(session, to, STREAM_WINDOW, 0, e)) > 0) {
		if (to->len > max)
			return fail_as(e, ERR_TOO_LARGE,
				       "the sandbox's answer is over %zu bytes; ask for less", max);
	}
	return (int)got;
}

int exec_await_job(struct exec_session *session, struct err *e)
{
	while (!session->agent.job_info.pid && !session->agent.has_exited) {
		if (exec_wait(session, 0, e) < 0)
			return -1;
	}
	if (session->agent.job_info.pid)
		return 0;
	if (check_exit(session, e) < 0)
		return -1;
	return fail(e, "the sandbox's agent broke the protocol");
}
