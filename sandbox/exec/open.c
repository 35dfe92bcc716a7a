/* Opens a session for a front end: on a sandbox's handle, and with the sandbox's defaults. */
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"

struct exec_session *command_open(const struct record *record, const struct command_spec *given,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  struct err *e)
{
	scoped_command command = { 0 };

	if (command_resolve(&command, given, json_object_get(record->json, "settings"), record->id,
			    e) < 0)
		return NULL;
	return session_open(record, &command.spec, cancellation, io, NULL, e);
}

struct exec_session *exec_open(struct sandbox *sandbox, const struct command_spec *command,
			       const struct cancellation *cancellation, struct err *e)
{
	static const struct cancellation never;
	scoped_record_copy record = sandbox_record(sandbox);

	return command_open(&record, command, cancellation ?: &never, NULL, e);
}

int sandbox_exec(struct sandbox *sandbox, const struct command_spec *command,
		 const struct exec_io *io, struct exec_result *result, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	struct exec_session *session = command_open(&record, command, NULL, io, e);

	if (!session)
		return -1;

	const int status = session_run(session, e);
	*result = session_close(session, status < 0 ? e : NULL);
	return status;
}
