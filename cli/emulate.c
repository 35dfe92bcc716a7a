/* --emulate, and wick emulate */
#include "cli/emulate.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "proto/archive/index.h"
#include "proto/network_rule.h"
#include "sandbox/store.h"
#include "sandbox/template.h"

#define LOCK_NAME "emulate"
#define LOOPBACK "127.0.0.1"
#define MEMORY_MIB_MIN 1024
#define HOST_RESERVE_MIB 512

/* The arguments are those of the command that we become, and are never freed. */
static void add_pair(struct buffer *args, const char *option, const char *value)
{
	buffer_append_pointer(args, option);
	buffer_append_pointer(args, value);
}

/* Shares the folder at @path, or if that is yet to be made its nearest existing folder. */
static int share_dir(struct buffer *args, const char *path, struct err *e)
{
	scoped_heap char *copy = xstrdup(path);
	char *dir = copy;
	struct stat st;

	while ((stat(dir, &st) < 0 || !S_ISDIR(st.st_mode)) && strcmp(dir, ".") != 0)
		dir = dirname(dir);

	char *real = realpath(dir, NULL);
	if (!real)
		return fail_errno(e, "find %s", dir);
	add_pair(args, "--rw", real);
	if (strcmp(real, "/") == 0 || strcmp(real, "/dev") == 0 || path_is_beneath(real, "/proc"))
		return fail(e, "the emulated host cannot write to '%s'; use another folder", path);
	return 0;
}

static int share_work_tree(struct buffer *args, const char *path, struct err *e)
{
	scoped_heap char *git_dir = workspace_find_outside_git_dir(path);

	if (git_dir && share_dir(args, git_dir, e) < 0)
		return -1;
	return share_dir(args, path, e);
}

/* A volume is one of the emulated host's own store. */
static int share_live_folders(struct buffer *args, const struct options *options, struct err *e)
{
	json_auto_t *mounts = mounts_spec_check(&options->spec, e);
	json_t *mount;
	size_t i;

	json_array_foreach(mounts, i, mount) {
		const char *source = text_or_null_at(mount, "source");

		if (source && !flag_at(mount, "read_only", false) && share_dir(args, source, e) < 0)
			return -1;
	}
	return mounts ? 0 : -1;
}

static int add_dirs(struct buffer *args, const struct options *options, struct err *e)
{
	const char *const *text = options->text;
	scoped_workspace *workspace = NULL;

	if ((text[OPTION_WORKSPACE] &&
	     options_open_workspace(options, WORKSPACE_RUN, &workspace, e) < 0) ||
	    (workspace && share_work_tree(args, workspace_path(workspace), e) < 0) ||
	    share_live_folders(args, options, e) < 0 ||
	    (text[OPTION_OUT] && share_dir(args, text[OPTION_OUT], e) < 0))
		return -1;
	return text[OPTION_RESULT] ? share_dir(args, text[OPTION_RESULT], e) : 0;
}

static int add_port(struct buffer *args, const char *option, const char *text, struct err *e)
{
	struct publication port;

	if (publication_parse(&port, text, e) < 0)
		return wrap(e, "%s '%.200s'", option, text);
	if (strcmp(port.outside.host.name, LOOPBACK) != 0 || !port.outside.port)
		return fail(e, "with --emulate, %s needs " LOOPBACK " and a port other than 0",
			    option);
	add_pair(args, "--publish", xasprintf("%u", port.outside.port));
	return 0;
}

static int add_ports(struct buffer *args, const struct options *options, struct err *e)
{
	/* --listen is parsed as a publication, whose guest port is of no use. */
	scoped_heap char *listen = xasprintf("%s:1",
					     options->text[OPTION_LISTEN] ?: DEFAULT_LISTEN);

	for (char *const *text = options->spec.network.publish; *text; text++) {
		if (add_port(args, "--publish", *text, e) < 0)
			return -1;
	}
	if (!subcommand_takes(options->subcommand, OPTION_LISTEN))
		return 0;
	return add_port(args, "--listen", listen, e);
}

static void add_bases(struct buffer *args, enum base_kind kind)
{
	scoped_heap char *path = store_path(base_store_dir(kind));
	scoped_listing *bases = listing_open(AT_FDCWD, path);

	for (const char *name; (name = listing_next(bases));)
		buffer_append_pointer(args, xasprintf("%s/%s", base_store_dir(kind), name));
}

static int add_machine(struct buffer *args, const struct options *options, struct err *e)
{
	static const char *const shared[] = { STORE_AUDIT, STORE_JOURNALS };
	const uint64_t memory_mib = max_u64(max_u64(host_memory_mib() / 2, MEMORY_MIB_MIN),
					    options->spec.size.memory_mib + HOST_RESERVE_MIB);

	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		scoped_fd dir = store_open(shared[i], e);
		scoped_heap char *path = store_path(shared[i]);

		if (dir < 0 || share_dir(args, path, e) < 0)
			return -1;
	}
	add_pair(args, "--scratch", store_path(STORE_EMULATED));
	add_pair(args, "--memory", xasprintf("%" PRIu64, memory_mib));
	add_pair(args, "--timeout", "9999999");
	add_pair(args, "--attend", "--online");
	if (options->text[OPTION_TTY])
		buffer_append_pointer(args, "--raw");
	return 0;
}

static int add_script(struct buffer *args, struct err *e)
{
	const char *script = installed_path("emulator/kvm-host", e);

	buffer_append_pointer(args, script);
	if (script && access(script, X_OK) < 0) {
		(void)fail_errno(e, "start %s", script);
		return advise(e, "run 'make guest'");
	}
	return script ? 0 : -1;
}

/* @command runs with a store of the machine's own, to which our images and templates are copied. */
static int exec_emulator(struct buffer *args, const struct options *options, char *const *command,
			 struct err *e)
{
	if (add_machine(args, options, e) < 0)
		return -1;
	add_pair(args, "--", installed_path("emulator/emulated-host/enter", e));
	add_pair(args, installed_path("", e), store_path(""));
	add_bases(args, BASE_IMAGE);
	add_bases(args, BASE_TEMPLATE);
	buffer_append_pointer(args, "--");
	do
		buffer_append_pointer(args, *command);
	while (*command++);

	say("emulating a host with KVM, which is many times slower, and meant for trying Wick out");
	if (store_is_locked(LOCK_NAME))
		say("waiting for the store's other emulated host to end");

	scoped_fd lock = store_lock(LOCK_NAME, e);
	if (lock < 0)
		return -1;

	char **list = (char **)args->bytes;
	if (fcntl(lock, F_SETFD, 0) == 0 && unsetenv("WICK_ARCH") == 0)
		execv(list[0], list);
	return fail_errno(e, "start %s", list[0]);
}

int emulate_subcommand(const struct options *options, char *const *argv, struct err *e)
{
	struct buffer args = { 0 }, command = { 0 };
	const char *image = options->spec.image;

	/* A pull is far quicker outside the emulator. */
	if (add_script(&args, e) < 0 || add_dirs(&args, options, e) < 0 ||
	    add_ports(&args, options, e) < 0 || (image && image_pull(image, e) < 0))
		return -1;
	buffer_append_pointer(&command, "wick");
	do
		buffer_append_pointer(&command, *argv);
	while (*argv++);
	return exec_emulator(&args, options, (char **)command.bytes, e);
}

static int emulate_script(const struct options *options, struct err *e)
{
	struct buffer args = { 0 };
	scoped_heap char *here = realpath(".", NULL);

	if (add_script(&args, e) < 0 || share_work_tree(&args, here ?: ".", e) < 0)
		return -1;
	return exec_emulator(&args, options, (char *[]){ "sh", "-c", options->operands[0], NULL },
			     e);
}

const struct subcommand emulate_command = {
	.name = "emulate",
	.summary = "run other commands without KVM, slowly",
	.help = "Usage: wick emulate [--tty] 'COMMAND LINE'\n"
		"Run a shell's command line on the host that --emulate uses, where 'wick' has "
		"that\n"
		"host's sandboxes, templates and keys. Of this machine's files it can write only\n"
		"those in the present folder. At its end, the sandboxes are paused.\n"
		"\n"
		"  -t, --tty  pass on every key of the terminal\n",
	.options = OPTIONS(OPTION_TTY),
	.operands_min = 1,
	.operands_max = 1,
	.run = emulate_script,
};
