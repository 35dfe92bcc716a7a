/*
 * Linked into `wick`, this puts a folder in the place of each microVM, so that a test can go
 * through thousands of syncs. Both ends of a sync are the product's own code.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/child.h"
#include "base/fd.h"
#include "sandbox/workspace/handle.h"
#include "tests/fuzz/rig/wrap.h"

WRAP(int, kvm_device_open, struct err *e)
{
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

WRAP(struct sandbox *, sandbox_create, const struct sandbox_spec *spec,
     const struct progress *progress, struct err *e)
{
	scoped_fd parent = store_open(STORE_SANDBOXES, e);
	json_auto_t *settings = json_pack("{sO}", "workspace", spec->workspace->description);

	upload_prepare(spec);
	if (parent < 0 || mkdirat(parent, spec->name, 0700) < 0) {
		(void)fail_errno(e, "make the sandbox");
		return NULL;
	}

	struct record record = {
		.dir = openat(parent, spec->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
		.json = settings,
		.identity = store_random(),
		.size = { .cpus = 1, .memory_mib = 256, .disk_mib = 1024 },
		.layers.count = 1,
	};
	(void)snprintf(record.id, sizeof(record.id), "%s", spec->name);
	if (record_save(&record, IN_CACHE, e) < 0)
		return NULL;
	return sandbox_open_dir(record.dir, e);
}

WRAP(int, sandbox_start, struct sandbox *sandbox, struct err *e)
{
	return 0;
}

WRAP(int, sandbox_keep, struct sandbox *sandbox, struct err *e)
{
	return 0;
}

WRAP(int, keeper_find_state, struct record *record, struct err *e)
{
	return record_load(record, e) < 0 ? -1 : SANDBOX_RUNNING;
}

WRAP(int, builtin_run, const struct record *record, const struct builtin *builtin, struct err *e)
{
	scoped_heap char *program = installed_path("local-builtin", e);
	const pid_t pid = fork();

	if (pid == 0) {
		if (fchdir(record->dir) == 0 &&
		    child_detach((int[]){ builtin->input, builtin->output, STDERR_FILENO }, 3) == 0)
			execv(program, builtin->argv);
		_exit(EXIT_FAILURE);
	}
	if (builtin->features)
		*builtin->features = AGENT_UPDATES_WORKSPACE;
	return pid > 0 && child_wait(pid) == 0 ? 0 : fail(e, "do %s", builtin->argv[0]);
}
