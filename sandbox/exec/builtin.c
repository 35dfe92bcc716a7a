#include "sandbox/exec/builtin.h"

#include "base/json.h"

#define HANDSHAKE_TIMEOUT_NS (300 * NS_PER_S)

static void record_transfer(struct exec_session *session, const struct builtin *builtin,
			    const struct err *failure)
{
	const int stream = builtin->input < 0 ? AGENT_STDOUT : AGENT_STDIN;

	audit_try_write(&session->record, builtin->event,
			json_pack("{so so sI so so*}", "host_path",
				  json_printable(builtin->host_path), "guest_path",
				  json_printable(builtin->guest_path), "duration_us",
				  (json_int_t)((monotonic_ns() - session->began) / 1000),
				  AUDIT_KEY_ARCHIVE, stream_digest_end(&session->digests[stream]),
				  "error", failure ? json_printable(failure->text) : NULL));
}

int builtin_run(const struct record *record, const struct builtin *builtin, struct err *e)
{
	const struct command_spec command = { .argv = builtin->argv,
					      .user = builtin->user,
					      .is_builtin = true,
					      .skips_audit = true };
	const struct exec_io io = {
		.fds = { builtin->input, builtin->output, -1 },
		.signal_fd = builtin->signal_fd,
		.is_from_user = true,
		.fails_if_writes_wait = builtin->fails_if_writes_wait,
		.timeout_ns = builtin->timeout_ns,
		.output_max = builtin->output_max + sizeof(e->text),
	};
	struct exec_session *session = session_open(record, &command, NULL, &io, builtin->keeper,
						    e);

	if (!session)
		return -1;

	int status = session_run(session, e);
	if (status == 0 && session_check_success(session, e) < 0) {
		e->errnum = 0; /* or callers would take the guest's errno for the host's */
		status = e->code == ERR_GUEST ? wrap(e, "in the sandbox") : -1;
	}
	if (builtin->features)
		*builtin->features = session->agent.features;
	if (builtin->event)
		record_transfer(session, builtin, status < 0 ? e : NULL);
	session_close(session, NULL);
	return status;
}

int builtin_handshake(const struct record *record, bool needs_machine_id, struct err *e)
{
	const struct builtin builtin = {
		.argv = (char *[]){ needs_machine_id ? BUILTIN_NEW_MACHINE_ID : BUILTIN_NOTHING,
				    NULL },
		.input = -1,
		.output = -1,
		.signal_fd = -1,
		.timeout_ns = HANDSHAKE_TIMEOUT_NS,
	};
	struct err cause;

	if (builtin_run(record, &builtin, &cause) == 0)
		return 0;
	*e = cause;
	return -1;
}
