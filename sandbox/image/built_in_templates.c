/* The templates that come with Wick, and are built from Debian's packages on first use. */
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "sandbox/image/snapshot.h"
#include "sandbox/interpreter.h"

#define INTERPRETER "/usr/local/lib/wick-interpreter.py"
#define SOURCE_MAX (100 * KiB) /* since the source is passed as one argument */
#define WARM_SHELL "bash -l -c true"

bool template_is_built_in(const char *name)
{
	return strcmp(name, TEMPLATE_BASE) == 0 || strcmp(name, TEMPLATE_INTERPRETER) == 0;
}

static char *interpreter_setup(struct err *e)
{
	scoped_fd fd = installed_open("guest/interpreter.py", e);
	scoped_buffer source = { 0 };

	if (fd < 0)
		return NULL;
	if (file_read(fd, SOURCE_MAX, &source) < 0) {
		(void)fail_errno(e, "read interpreter.py");
		return NULL;
	}
	return xasprintf(WARM_SHELL " && sudo tee " INTERPRETER " >/dev/null <<'END_OF_SOURCE'\n"
				    "%sEND_OF_SOURCE\n",
			 (char *)source.bytes);
}

static bool is_current(const struct sandbox_spec *spec, const char *wanted_setup, bool size_matters)
{
	scoped_base stored = BASE_INIT;
	struct err ignored;

	if (base_open(&stored, BASE_TEMPLATE, spec->name, &ignored) < 0)
		return false;

	const char *text = text_in(json_object_get(stored.settings, "setup"), 0);
	const struct vm_size size = snapshot_size(&stored, (struct vm_size){ 0 });
	struct vm_size wanted = size;

	if (size_matters) {
		wanted = snapshot_size(&stored, spec->size);
		wanted.cpu_baseline = spec->size.cpu_baseline;
	}
	return strncmp(text, WARM_SHELL, strlen(WARM_SHELL)) != 0 ||
	       (strcmp(text, wanted_setup) == 0 && memcmp(&size, &wanted, sizeof(size)) == 0);
}

int template_provide_built_in(const char *name, const struct vm_size *size,
			      void (*announce)(const char *name), const struct progress *progress,
			      struct err *e)
{
	const struct vm_size asked = size ? *size : (struct vm_size){ 0 };
	const bool interprets = strcmp(name, TEMPLATE_INTERPRETER) == 0;
	const uint32_t usual_mib = interprets ? 1024 : 512;
	scoped_heap char *image = xasprintf(IMAGE_BUILT_IN "%s", name);
	scoped_heap char *setup = interprets ? interpreter_setup(e) : xstrdup(WARM_SHELL);
	const struct sandbox_spec spec = {
		.name = name,
		.image = image,
		.size = { .cpus = asked.cpus ?: 1,
			  .memory_mib = asked.memory_mib ?: usual_mib,
			  .disk_mib = asked.disk_mib,
			  .cpu_baseline = asked.cpu_baseline },
		.defaults = { .env = (char *[]){ "LANG=C.UTF-8", NULL },
			      .user = "user",
			      .dir = "/home/user" },
	};
	const struct recipe recipe = {
		.setup = (char *[]){ setup, NULL },
		.start = interprets ? "exec python3 " INTERPRETER : NULL,
		.ready = interprets ? "test -S " INTERPRETER_SOCKET : NULL,
		.timeout_s = TEMPLATE_TIMEOUT_S,
	};

	/* Of the callers that find it missing, the first builds it and the others wait. */
	scoped_fd lock = store_lock(name, e);
	if (!setup || lock < 0)
		return wrap(e, "build the template '%s'", name);
	if (is_current(&spec, setup, size))
		return 0;
	announce(name);
	if (template_build(&spec, &recipe, progress, e) < 0)
		return wrap(e, "build the template '%s'", name);
	return 0;
}
