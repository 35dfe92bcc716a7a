#include "cli/pause_all.h"

#include <sys/wait.h>
#include <unistd.h>

#include "cli/print.h"
#include "sandbox/sandbox.h"

#define PAUSES_AT_ONCE 32 /* a guest that does not answer holds its pause up for a minute */

static int pause_if_running(const char *id, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(id, e);
	struct err ignored;

	if (!sandbox)
		return e->code == ERR_NOT_FOUND ? 0 : -1;
	if (sandbox_pause(sandbox, e) == 0)
		return 0;
	return sandbox_state(sandbox, &ignored) == SANDBOX_REMOVED ? 0 : -1;
}

/* Returns whether a child has begun on it. */
static bool start_pause(const char *id)
{
	const pid_t pid = fork();
	struct err e;

	if (pid > 0)
		return true;
	if (pid < 0)
		(void)fail_errno(&e, "pause sandbox '%s'", id);
	else if (pause_if_running(id, &e) == 0)
		_exit(EXIT_SUCCESS);
	say("%s", e.text);
	if (pid == 0)
		_exit(EXIT_FAILURE);
	return false;
}

/* Returns whether it has succeeded. */
static bool await_any_pause(void)
{
	int status;

	return TEMP_FAILURE_RETRY(wait(&status)) > 0 && status == 0;
}

int pause_all(struct err *e)
{
	json_auto_t *items = sandbox_list(NULL, e);
	size_t i, under_way = 0, failures = 0;
	json_t *item;

	if (!items)
		return -1;
	json_array_foreach(items, i, item) {
		if (strcmp(text_at(item, "state"), sandbox_state_name(SANDBOX_RUNNING)) != 0)
			continue;
		if (under_way == PAUSES_AT_ONCE) {
			failures += !await_any_pause();
			under_way--;
		}
		if (start_pause(text_at(item, "id")))
			under_way++;
		else
			failures++;
	}
	for (; under_way; under_way--)
		failures += !await_any_pause();
	if (failures)
		return fail(e, "%zu of the sandboxes could not be paused; see 'wick ls'", failures);
	return 0;
}
