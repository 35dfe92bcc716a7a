#include "cli/ssh/guest_programs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/mman.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "proto/archive/archive.h"
#include "proto/ssh_helper.h"
#include "sandbox/store.h"

/* /dev is in memory, whatever the image, and only root may write to it. */
#define PROGRAMS_DIR "/dev/wick"
#define RSYNC_DIR PROGRAMS_DIR "/rsync"
#define LOADER "loader"
#define PROGRAM_SIZE_MAX (64 * MiB)
#define LIBRARY_LIST_MAX (64 * KiB)
#define CHUNK_SIZE (64 * KiB)

struct guest {
	struct sandbox *sandbox;
	const struct cancellation *cancellation;
};

/* Runs a builtin as root. Only one with an @input is audited. Returns 0 if it fails with @unless.
 */
static int run_builtin(const struct guest *guest, char *const *argv, int input, int unless,
		       struct err *e)
{
	const struct command_spec command = { .argv = argv,
					      .is_builtin = true,
					      .skips_audit = input < 0 };
	scoped_exec *session = exec_open(guest->sandbox, &command, guest->cancellation, e);
	scoped_buffer output = { 0 };
	char chunk[CHUNK_SIZE];

	if (!session)
		return -1;
	for (ssize_t got; input >= 0 && (got = read(input, chunk, sizeof(chunk))) > 0;) {
		if (exec_send(session, chunk, got, e) < 0)
			return -1;
	}
	if (exec_finish(session, &output, AGENT_REPLY_MAX, e) == 0)
		return 1;
	return e->code == ERR_GUEST && e->errnum == unless ? 0 : -1;
}

/* Returns whether the guest has the file, or -1. */
static int has_file(const struct guest *guest, const char *path, struct err *e)
{
	return run_builtin(guest, (char *[]){ BUILTIN_STAT, (char *)path, NULL }, -1, ENOENT, e);
}

static int make_dir(const struct guest *guest, const char *path, struct err *e)
{
	return run_builtin(guest, (char *[]){ BUILTIN_MAKE_DIR, (char *)path, NULL }, -1, EEXIST,
			   e);
}

static int pack_program(const char *path, int archive, struct err *e)
{
	const struct pack_options options = { .size_max = PROGRAM_SIZE_MAX };
	scoped_packer packer = { .options = &options, .to = archive };
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat st;

	if (archive < 0 || fd < 0 || fstat(fd, &st) < 0)
		return fail_errno(e, "read it");
	if ((uint64_t)st.st_size > PROGRAM_SIZE_MAX)
		return fail(e, "it is over %" PRIu64 " MiB; install it in the image",
			    PROGRAM_SIZE_MAX / MiB);

	const struct archive_entry entry = {
		.header = { .type = ARCHIVE_FILE, .mode = 0755, .size = st.st_size },
		.path = ARCHIVE_ROOT,
	};
	if (packer_add_entry(&packer, &entry, fd, e) < 0)
		return -1;
	return packer_finish(&packer, e);
}

/* The file appears whole, so other connections may copy and run it meanwhile. */
static int copy_program(const struct guest *guest, const char *path, const char *dir,
			const char *name, struct err *e)
{
	char *const argv[] = { BUILTIN_UNPACK, (char *)dir, (char *)name, NULL };
	scoped_fd archive = memfd_create("program", MFD_CLOEXEC);

	if (pack_program(path, archive, e) < 0 || lseek(archive, 0, SEEK_SET) < 0 ||
	    run_builtin(guest, argv, archive, -1, e) < 0)
		return wrap(e, "copy %s to %s:%s", path, sandbox_id(guest->sandbox), dir);
	return 0;
}

char *provide_helper(struct sandbox *sandbox, const struct cancellation *cancellation,
		     struct err *e)
{
	const struct guest guest = { .sandbox = sandbox, .cancellation = cancellation };
	scoped_fd fd = installed_open(SSH_HELPER_FILE, e);
	scoped_heap char *source = fd < 0 ? NULL : installed_path(SSH_HELPER_FILE, e);
	struct stat st = { 0 };

	if (!source)
		return NULL;
	fstat(fd, &st);

	/* A saved guest may hold the helper of another release. */
	scoped_heap char *path = xasprintf(PROGRAMS_DIR "/ssh-%08" PRIx32,
					   (uint32_t)archive_stamp(SSH_HELPER_FILE, &st));
	const int is_there = has_file(&guest, path, e);
	if (is_there < 0)
		return NULL;
	if (!is_there && (make_dir(&guest, PROGRAMS_DIR, e) < 0 ||
			  copy_program(&guest, source, PROGRAMS_DIR, basename(path), e) < 0))
		return NULL;
	return xstrdup(path);
}

static char *find_system_program(const char *name)
{
	char dirs[] = SYSTEM_PATH, *rest = dirs;

	for (const char *dir; (dir = strsep(&rest, ":"));) {
		scoped_heap char *path = xasprintf("%s/%s", dir, name);

		if (access(path, X_OK) == 0)
			return xstrdup(path);
	}
	return NULL;
}

/* Has the dynamic loader print the program's libraries, as ldd does. */
static int list_libraries(const char *program, struct buffer *list, struct err *e)
{
	char *const argv[] = { (char *)program, "--version", NULL };
	char *const env[] = { "LD_TRACE_LOADED_OBJECTS=1", NULL };
	scoped_fd output = memfd_create("libraries", MFD_CLOEXEC);
	posix_spawn_file_actions_t actions;
	pid_t pid;

	if (output < 0)
		return fail_errno(e, "list the libraries of %s", program);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);

	const int error = posix_spawn(&pid, program, &actions, NULL, argv, env);
	posix_spawn_file_actions_destroy(&actions);
	errno = error;
	if (!error)
		child_wait(pid); /* after a failure, the list lacks the loader */
	if (error || file_read_whole(output, LIBRARY_LIST_MAX, list) < 0)
		return fail_errno(e, "list the libraries of %s", program);
	return 0;
}

/* A library's line is "\tNAME => PATH (ADDRESS)", and the loader's is "\tPATH (ADDRESS)". */
static int copy_libraries(const struct guest *guest, char *list, struct err *e)
{
	bool has_loader = false;

	for (char *line; (line = strsep(&list, "\n"));) {
		char *path = strchr(line, '/'), *end = path ? strstr(path, " (0x") : NULL;

		if (*line != '\t' || !end)
			continue;
		*end = '\0';

		const bool is_loader = path == line + 1;
		scoped_heap char *name = xasprintf("%.*s", (int)strcspn(line + 1, " "), line + 1);
		if (copy_program(guest, path, RSYNC_DIR, is_loader ? LOADER : name, e) < 0)
			return -1;
		has_loader |= is_loader;
	}
	if (!has_loader)
		return fail(e, "copy the host's rsync: it does not use glibc's loader; "
			       "install rsync in the image");
	return 0;
}

/* The program itself comes last, so a guest that has it has all. */
static int copy_rsync(const struct guest *guest, struct err *e)
{
	scoped_heap char *program = find_system_program("rsync");
	scoped_buffer list = { 0 };

	if (!program)
		return fail(e, "run rsync: neither the image nor " SYSTEM_PATH
			       " on the host has it; install it");
	if (list_libraries(program, &list, e) < 0 || make_dir(guest, RSYNC_DIR, e) < 0 ||
	    copy_libraries(guest, (char *)list.bytes, e) < 0)
		return -1;
	return copy_program(guest, program, RSYNC_DIR, "rsync", e);
}

char *provide_rsync(struct sandbox *sandbox, const struct cancellation *cancellation, struct err *e)
{
	const struct guest guest = { .sandbox = sandbox, .cancellation = cancellation };
	const int is_there = has_file(&guest, RSYNC_DIR "/rsync", e);

	if (is_there < 0 || (!is_there && copy_rsync(&guest, e) < 0))
		return NULL;
	return xstrdup(RSYNC_DIR "/" LOADER " --library-path " RSYNC_DIR " " RSYNC_DIR "/rsync");
}
