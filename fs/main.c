/* wick-fs: the file server of one sandbox. proto/file_server.h is its interface. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "fs/keeper.h"
#include "fs/nodes.h"
#include "proto/archive/archive.h"
#include "seccomp/install.h"

#define SPARE_FDS (2 * FS_MOUNTS_MAX + 128)
#define HEAP_MAX (256 * MiB)

enum { ARG_NODES_MAX = 1, ARG_FLAGS, ARG_BOOT_ID, ARG_EXCLUDES, ARG_INCLUDES, ARG_MOUNTS };

static bool parse_arguments(int argc, char **argv)
{
	uint64_t nodes_max;

	if (argc < ARG_MOUNTS || (argc - ARG_MOUNTS) % 2 || argc - ARG_MOUNTS > 2 * FS_MOUNTS_MAX ||
	    !parse_u64(argv[ARG_NODES_MAX], strlen(argv[ARG_NODES_MAX]), FS_NODES_MAX, &nodes_max))
		return false;
	server = (struct server){
		.control_fd = FS_CONTROL_FD,
		.requests_fd = FS_REQUESTS_FD,
		.table_fd = FS_TABLE_FD,
		.store_in_fd = FS_STORE_IN_FD,
		.store_out_fd = FS_STORE_OUT_FD,
		.saved_fd = FS_SAVED_FD,
		.reserve_fd = FS_RESERVE_FD,
		.root = "",
		.own_fds = "/" FS_OWN_FDS_DIR,
		.nodes_max = NODE_FIRST_FILE + nodes_max,
		.boot_id = archive_hash(argv[ARG_BOOT_ID]),
		.has_secrets = strchr(argv[ARG_FLAGS], FS_HAS_SECRETS),
		.excludes = argv[ARG_EXCLUDES],
		.includes = argv[ARG_INCLUDES],
	};
	for (char **pair = argv + ARG_MOUNTS; *pair; pair += 2) {
		server.mounts[server.mount_count] = (struct mount){
			.title = pair[1],
			.is_read_only = strchr(pair[0], FS_READ_ONLY),
			.is_volume = strchr(pair[0], FS_VOLUME),
			.is_file = strchr(pair[0], FS_FILE),
			.usage_fd = FS_FIRST_VOLUME_FD + (int)server.mount_count,
		};
		server.mount_count++;
	}
	return true;
}

/* The table, and as much again for its indexes and for the kernel's rounding. */
static int set_limits(struct err *e)
{
	const uint64_t memory = HEAP_MAX + 2 * sizeof(struct node) * server.nodes_max;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    setrlimit(RLIMIT_AS, &(struct rlimit){ memory, memory }) < 0)
		return fail_errno(e, "limit its memory");
	if (files.rlim_cur < 2 * SPARE_FDS)
		return fail(e, "it may open only %ju files; raise 'ulimit -Hn'",
			    (uintmax_t)files.rlim_cur);
	server.fds_max = (files.rlim_cur - SPARE_FDS) / 2;
	return 0;
}

int main(int argc, char **argv)
{
	struct err e;

	if (!parse_arguments(argc, argv)) {
		(void)fputs("wick-fs: this is a helper that wick starts; run 'wick'\n", stderr);
		return EXIT_FAILURE;
	}
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	prctl(PR_SET_NAME, "wick-fs"); /* older kernels name the process after a descriptor */
	if (set_limits(&e) < 0 || server_open(&e) < 0 || keeper_watch(&e) < 0 ||
	    seccomp_install(&seccomp_fs, &e) < 0) {
		(void)fprintf(stderr, "%s\n", e.text);
		return EXIT_FAILURE;
	}
	keeper_serve();
	server_close();
	return EXIT_SUCCESS;
}
