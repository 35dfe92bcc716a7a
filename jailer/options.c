#include "jailer/options.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/flags.h"

#define CGROUP_SETTING_LEN_MAX 4096
#define OPEN_FILES_DEFAULT 2048
/* The kernel takes the next value to mean "leave it as it is", which here would be root. */
#define UID_MAX (UINT32_MAX - 1)

const char options_help[] =
	"Usage: wick-jailer --id ID --exec-file PATH --uid N --gid N [OPTION]... [-- ARGUMENT...]\n"
	"       wick-jailer --id ID --exec-file PATH --rootless [OPTION]... [-- ARGUMENT...]\n"
	"       wick-jailer --id ID --exec-file PATH --clean-up [OPTION]...\n"
	"Run a monitor with these arguments, confined to BASE/NAME/ID/root, where NAME is the\n"
	"name of its file; or remove the folder and cgroups of one that has ended.\n"
	"\n"
	"  --id ID                 1 to 64 letters, digits and '-'\n"
	"  --exec-file PATH        the monitor, a static program\n"
	"  --uid N, --gid N        whom it runs as\n"
	"  --rootless              need no root: keep the caller's ids, in a user namespace\n"
	"  --chroot-base-dir BASE  a folder that exists (default /srv/jailer)\n"
	"  --netns PATH            join this network namespace\n"
	"  --new-net-ns            have an empty network namespace\n"
	"  --new-pid-ns            have a PID namespace, and return once the monitor runs\n"
	"  --daemonize             detach, and return once the monitor runs\n"
	"  --cgroup FILE=VALUE     set this in the cgroup PARENT/ID; repeatable\n"
	"  --cgroup-version 1|2    default 1, or 2 with --rootless\n"
	"  --parent-cgroup PARENT  a relative path (default NAME)\n"
	"  --resource-limit KEY=N  no-file (default 2048) or fsize; repeatable\n"
	"  --keep-fd N             let the monitor inherit this descriptor; repeatable\n"
	"  --clean-up              remove the jail, which the flags of its start describe\n"
	"  --version               print the version\n"
	"  --help                  print this text\n";

static int parse_number(const char *what, const char *text, uint64_t min, uint64_t max,
			uint64_t *out, struct err *e)
{
	if (text && (!parse_u64(text, strlen(text), max, out) || *out < min))
		return fail(e, "%s '%s' is invalid; give a number from %" PRIu64 " to %" PRIu64,
			    what, text, min, max);
	return 0;
}

/* The value may hold further equals signs, as those of io.max do. */
static int add_cgroup_setting(void *context, const char *text, struct err *e)
{
	struct options *options = context;
	const size_t controller_len = strcspn(text, ".=/"), file_len = strcspn(text, "=/");

	if (options->setting_count == CGROUP_SETTINGS_MAX)
		return fail(e, "--cgroup is given too often; give at most %d", CGROUP_SETTINGS_MAX);
	if (!controller_len || text[controller_len] != '.' || text[file_len] != '=' ||
	    !text[file_len + 1] || strlen(text) > CGROUP_SETTING_LEN_MAX)
		return fail(e,
			    "--cgroup '%s' is invalid; give CONTROLLER.NAME=VALUE, in at most %d "
			    "bytes",
			    text, CGROUP_SETTING_LEN_MAX);
	options->settings[options->setting_count++] = (struct cgroup_setting){
		.controller = xasprintf("%.*s", (int)controller_len, text),
		.file = xasprintf("%.*s", (int)file_len, text),
		.value = text + file_len + 1,
	};
	return 0;
}

static const char *after_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int add_resource_limit(void *context, const char *text, struct err *e)
{
	struct options *options = context;
	const char *files = after_prefix(text, "no-file="), *size = after_prefix(text, "fsize=");

	if (files)
		return parse_number("no-file", files, 0, UINT64_MAX, &options->open_files_max, e);
	if (!size)
		return fail(e, "--resource-limit '%s' is invalid; give no-file=N or fsize=N", text);
	options->limits_file_size = true;
	return parse_number("fsize", size, 0, UINT64_MAX, &options->file_size_max, e);
}

static int add_kept_fd(void *context, const char *text, struct err *e)
{
	struct options *options = context;
	uint64_t fd = 0;

	if (options->kept_fd_count == KEPT_FDS_MAX)
		return fail(e, "--keep-fd is given too often; give at most %d", KEPT_FDS_MAX);
	if (parse_number("--keep-fd", text, STDERR_FILENO + 1, INT_MAX, &fd, e) < 0)
		return -1;
	options->kept_fds[options->kept_fd_count++] = (int)fd;
	return 0;
}

/* Whether @path leads straight down, by 1 to @depth_max steps. */
static bool is_descent(const char *path, size_t depth_max)
{
	size_t depth = 0;

	if (*path == '/')
		return false;
	for (; *path; depth++) {
		size_t len = strcspn(path, "/");

		if (len <= 2 && strspn(path, ".") == len)
			return false;
		path += len + strspn(path + len, "/");
	}
	return depth >= 1 && depth <= depth_max;
}

static int resolve_exec_file(struct options *options, struct err *e)
{
	const char *resolved = realpath(options->exec_file, NULL);

	/* A jail can outlive the file that it was made from. */
	if (!resolved && !(options->clean_up && errno == ENOENT))
		return fail_errno(e, "find --exec-file %s", options->exec_file);
	options->exec_file = resolved ?: options->exec_file;
	options->name = basename(options->exec_file);
	if (!is_descent(options->name, 1))
		return fail(e, "--exec-file '%s' is invalid; name a file", options->exec_file);
	return 0;
}

static int choose_ids(struct options *options, const char *uid_text, const char *gid_text,
		      struct err *e)
{
	uint64_t uid = geteuid(), gid = getegid();

	if (!(uid_text && gid_text) && !options->rootless && !options->clean_up)
		return fail(e, "%s is missing; give it, or --rootless",
			    uid_text ? "--gid" : "--uid");
	if (parse_number("--uid", uid_text, 0, UID_MAX, &uid, e) < 0 ||
	    parse_number("--gid", gid_text, 0, UID_MAX, &gid, e) < 0)
		return -1;
	if (options->rootless && (uid != geteuid() || gid != getegid()))
		return fail(e, "--rootless keeps the caller's ids; leave out --uid and --gid");
	options->uid = uid;
	options->gid = gid;
	return 0;
}

static int choose_cgroup(struct options *options, const char *version_text, struct err *e)
{
	uint64_t version = options->rootless ? 2 : 1;

	if (parse_number("--cgroup-version", version_text, 1, 2, &version, e) < 0)
		return -1;
	if (options->rootless && version == 1)
		return fail(e, "--rootless cannot use cgroup v1; leave out --cgroup-version");
	options->cgroup_version = version;
	options->parent_cgroup = options->parent_cgroup ?: options->name;
	if (!is_descent(options->parent_cgroup, CGROUP_PARENT_DEPTH_MAX))
		return fail(e,
			    "--parent-cgroup '%s' is invalid; give a relative path of 1 to %d "
			    "parts, without '.' or '..'",
			    options->parent_cgroup, CGROUP_PARENT_DEPTH_MAX);
	return 0;
}

static int check(const struct options *options, struct err *e)
{
	if (!options->id || !options->exec_file)
		return fail(e, "%s is missing; see --help", options->id ? "--exec-file" : "--id");
	if (flags_check_id(options->id, e) < 0)
		return -1;
	if (options->netns && options->new_net_ns)
		return fail(e, "--netns and --new-net-ns exclude each other; give one");
	return 0;
}

int options_parse(struct options *options, char **argv, struct err *e)
{
	const char *uid = NULL, *gid = NULL, *cgroup_version = NULL;
	struct flag flags[] = {
		{ "--id", .value = &options->id },
		{ "--exec-file", .value = &options->exec_file },
		{ "--uid", .value = &uid },
		{ "--gid", .value = &gid },
		{ "--chroot-base-dir", .value = &options->base_dir },
		{ "--netns", .value = &options->netns },
		{ "--daemonize", .is_set = &options->daemonize },
		{ "--new-pid-ns", .is_set = &options->new_pid_ns },
		{ "--cgroup", .add = add_cgroup_setting },
		{ "--cgroup-version", .value = &cgroup_version },
		{ "--parent-cgroup", .value = &options->parent_cgroup },
		{ "--resource-limit", .add = add_resource_limit },
		/* Wick's own */
		{ "--new-net-ns", .is_set = &options->new_net_ns },
		{ "--keep-fd", .add = add_kept_fd },
		{ "--rootless", .is_set = &options->rootless },
		{ "--clean-up", .is_set = &options->clean_up },
		{ 0 },
	};

	*options = (struct options){
		.help = flags_contain(argv, "--help") || flags_contain(argv, "-h"),
		.version = flags_contain(argv, "--version"),
		.open_files_max = OPEN_FILES_DEFAULT,
	};
	if (options->help || options->version)
		return 0;
	options->monitor_arguments = flags_parse(flags, argv, options, e);
	if (!options->monitor_arguments || check(options, e) < 0 ||
	    choose_ids(options, uid, gid, e) < 0 || resolve_exec_file(options, e) < 0)
		return -1;
	options->base_dir = options->base_dir ?: "/srv/jailer";
	return choose_cgroup(options, cgroup_version, e);
}
