/* Turns each call of wick.h into a request, for libwick/worker/actions.c. */
#include "libwick/internal.h"

struct wick_job *wick_import(struct wick *wick, const char *source, const char *name)
{
	struct request request;

	wickp_begin(&request, "import");
	wickp_working_dir(&request);
	wickp_text(&request, "source", source);
	wickp_text(&request, "name", name);
	return wickp_start(wick, &request);
}

struct wick_job *wick_build_template(struct wick *wick, const struct wick_spec *spec,
				     const struct wick_recipe *given, int output_fd)
{
	struct wick_recipe recipe;
	struct request request;

	wickp_begin(&request, "build");
	wickp_spec(&request, spec);
	wickp_copy_struct(&request, &recipe, sizeof(recipe), given);
	wickp_list(&request, "setup", recipe.setup);
	wickp_text(&request, "start", recipe.start);
	wickp_text(&request, "ready", recipe.ready);
	wickp_number(&request, "timeout_s", recipe.timeout_s);
	wickp_fd(&request, "stdout", output_fd);
	return wickp_start(wick, &request);
}

struct wick_job *wick_create(struct wick *wick, const struct wick_spec *spec)
{
	struct request request;

	wickp_begin(&request, "create");
	wickp_spec(&request, spec);
	return wickp_start(wick, &request);
}

struct wick_job *wick_find(struct wick *wick, const char *id)
{
	struct request request;

	wickp_begin(&request, "find");
	wickp_text(&request, "name", id);
	return wickp_start(wick, &request);
}

static void begin_on(struct request *request, const char *action,
		     const struct wick_sandbox *sandbox)
{
	wickp_begin(request, action);
	wickp_fd(request, "sandbox", sandbox->dir);
}

static struct wick_job *start_on(struct wick_sandbox *sandbox, const char *action, const char *name)
{
	struct request request;

	begin_on(&request, action, sandbox);
	wickp_text(&request, "name", name);
	return wickp_start(sandbox->wick, &request);
}

struct wick_job *wick_fork(struct wick_sandbox *sandbox, const char *name)
{
	return start_on(sandbox, "fork", name);
}

struct wick_job *wick_snapshot(struct wick_sandbox *sandbox, const char *name)
{
	return start_on(sandbox, "snapshot", name);
}

struct wick_job *wick_keep(struct wick_sandbox *sandbox)
{
	return start_on(sandbox, "keep", NULL);
}

struct wick_job *wick_inspect(struct wick_sandbox *sandbox)
{
	return start_on(sandbox, "inspect", NULL);
}

struct wick_job *wick_pause(struct wick_sandbox *sandbox)
{
	return start_on(sandbox, "pause", NULL);
}

struct wick_job *wick_resume(struct wick_sandbox *sandbox)
{
	return start_on(sandbox, "resume", NULL);
}

struct wick_job *wick_remove(struct wick_sandbox *sandbox)
{
	return start_on(sandbox, "remove", NULL);
}

struct wick_job *wick_allow(struct wick_sandbox *sandbox, const char *const *rules)
{
	struct request request;

	begin_on(&request, "allow", sandbox);
	wickp_list(&request, "allow", rules);
	return wickp_start(sandbox->wick, &request);
}

struct wick_job *wick_publish(struct wick_sandbox *sandbox, const char *ports)
{
	struct request request;

	begin_on(&request, "publish", sandbox);
	wickp_text(&request, "publish", ports);
	return wickp_start(sandbox->wick, &request);
}

struct wick_job *wick_unpublish(struct wick_sandbox *sandbox, uint16_t host_port)
{
	struct request request;

	begin_on(&request, "unpublish", sandbox);
	wickp_number(&request, "host_port", host_port);
	return wickp_start(sandbox->wick, &request);
}

const char *wick_sandbox_id(const struct wick_sandbox *sandbox)
{
	return sandbox->id;
}

struct wick_job *wick_exec(struct wick_sandbox *sandbox, const struct wick_command *given,
			   const int streams[3])
{
	static const char *const stream_keys[] = { "stdin", "stdout", "stderr" };
	struct wick_command command;
	struct request request;

	begin_on(&request, "exec", sandbox);
	wickp_copy_struct(&request, &command, sizeof(command), given);
	wickp_list(&request, "argument", command.arguments);
	wickp_list(&request, "env", command.env);
	wickp_list(&request, "label", command.labels);
	wickp_text(&request, "user", command.user);
	wickp_text(&request, "workdir", command.workdir);
	wickp_number(&request, "timeout_ms", command.timeout_ms);
	wickp_number(&request, "max_output", command.max_output);
	wickp_number(&request, "terminal", command.wants_terminal != 0);
	for (int i = 0; streams && i < 3; i++)
		wickp_fd(&request, stream_keys[i], streams[i]);
	return wickp_start(sandbox->wick, &request);
}

static struct wick_job *copy(struct wick_sandbox *sandbox, const char *action,
			     const char *host_path, const char *guest_path)
{
	struct request request;

	begin_on(&request, action, sandbox);
	wickp_working_dir(&request);
	wickp_text(&request, "host_path", host_path);
	wickp_text(&request, "guest_path", guest_path);
	return wickp_start(sandbox->wick, &request);
}

struct wick_job *wick_copy_in(struct wick_sandbox *sandbox, const char *host_path,
			      const char *guest_path)
{
	return copy(sandbox, "copy-in", host_path, guest_path);
}

struct wick_job *wick_copy_out(struct wick_sandbox *sandbox, const char *guest_path,
			       const char *host_path)
{
	return copy(sandbox, "copy-out", host_path, guest_path);
}
