#include "sandbox/exec/streams.h"

#include <limits.h>

#include "base/text.h"

#define COMPLAINT_MAX 900

static int as_errno(struct err *e, int errnum)
{
	e->errnum = errnum;
	return -1;
}

int talk_open(struct talk *talk, const struct record *record, const struct command_spec *command,
	      char *const *labels, struct err *e)
{
	talk->record = *record;
	json_incref(record->json);
	talk->records.message_max = AGENT_REPLY_MAX;
	talk->visit = visit_open(&talk->record, command, labels, &talk->exec, e);
	if (!talk->visit)
		return as_errno(e, EHOSTDOWN);
	talk->link = exec_link(talk->exec);
	return 0;
}

void talk_close(struct talk *talk)
{
	if (talk->visit)
		visit_close(talk->visit, talk->is_over);
	json_decref(talk->record.json);
	channel_clear(&talk->records);
	*talk = (struct talk){ .cancel = talk->cancel, .deadline = talk->deadline };
}

int talk_wait(struct talk *talk, uint64_t until, struct err *e)
{
	const uint64_t now = monotonic_ns();
	const uint64_t end = min_u64(until ?: UINT64_MAX, talk->deadline ?: UINT64_MAX);
	const int timeout_ms = end <= now ? 0 : (int)min_u64((end - now) / NS_PER_MS + 1, INT_MAX);

	if (talk->deadline && now >= talk->deadline) {
		(void)fail(e, "the sandbox has not finished in time");
		return as_errno(e, ETIMEDOUT);
	}
	talk->cancel.revents = 0;

	const int result = exec_turn(talk->exec, &talk->cancel, timeout_ms, e);
	talk->is_over = result > 0;
	if (result < 0)
		return as_errno(e, EHOSTDOWN);
	if (!result && talk->cancel.revents) {
		(void)fail(e, "the caller has gone");
		return as_errno(e, ECANCELED);
	}
	return result;
}

/* For one that has exited. */
static int judge(struct talk *talk, struct err *e)
{
	const struct agent_exited *exited = &talk->link->exited;
	scoped_buffer complaint = { 0 };
	struct err ignored;

	exec_read(talk->exec, AGENT_STDERR, &complaint, SIZE_MAX);
	(void)!talk_wait(talk, 1, &ignored);
	talk->is_over = true;
	if (exited->signal) {
		(void)fail(e, "signal %u ended it in the sandbox, which may need more memory",
			   exited->signal);
		return as_errno(e, ENOMEM);
	}
	if (!exited->exit_code)
		return 0;
	complaint.len = min_u64(complaint.len, COMPLAINT_MAX);
	text_sanitize((char *)complaint.bytes, complaint.len);
	(void)fail(e, "%.*s", (int)complaint.len, complaint.len ? (char *)complaint.bytes : "");
	return as_errno(e, (int)exited->exit_code);
}

int talk_send(struct talk *talk, const void *bytes, size_t len, struct err *e)
{
	for (size_t done = 0; done < len;) {
		if (talk->link->has_exited)
			return judge(talk, e);
		done += exec_write(talk->exec, (const char *)bytes + done, len - done);
		if (talk_wait(talk, done == len, e) < 0)
			return -1;
	}
	return 0;
}

ssize_t talk_receive(struct talk *talk, struct buffer *to, size_t most, uint64_t until,
		     struct err *e)
{
	for (;;) {
		const size_t got = exec_read(talk->exec, AGENT_STDOUT, to, most);

		if (got)
			return (ssize_t)got;
		if (talk->link->has_exited)
			return judge(talk, e);
		if (until && monotonic_ns() >= until)
			return 0;
		if (talk_wait(talk, until, e) < 0)
			return -1;
	}
}

int talk_receive_record(struct talk *talk, struct message *record, uint64_t until, struct err *e)
{
	struct channel *records = &talk->records;
	int result;

	while ((result = channel_next(records, record)) == 0) {
		buffer_consume(&records->input, records->input_used);
		records->input_used = 0;

		const ssize_t got = talk_receive(talk, &records->input, AGENT_REPLY_MAX, until, e);
		if (got <= 0)
			return (int)got;
	}
	if (result < 0 || record->type != AGENT_RECORD)
		return fail(e, "the sandbox's agent broke the protocol");
	return 1;
}

int talk_finish(struct talk *talk, struct buffer *to, size_t most, struct err *e)
{
	ssize_t got;

	talk->link->input.ended = true;
	while ((got = talk_receive(talk, to, STREAM_WINDOW, 0, e)) > 0) {
		if (to->len > most) {
			(void)fail(e, "the sandbox's answer is over %zu bytes; ask for less", most);
			return as_errno(e, EFBIG);
		}
	}
	return (int)got;
}

int talk_await_job(struct talk *talk, struct err *e)
{
	while (!talk->link->job_info.pid) {
		if (talk->link->has_exited)
			return judge(talk, e) ?: fail(e, "the sandbox's agent broke the protocol");
		if (talk_wait(talk, 0, e) < 0)
			return -1;
	}
	return 0;
}
