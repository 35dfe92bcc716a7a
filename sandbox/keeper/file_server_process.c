#include "sandbox/keeper/file_server_process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/text.h"
#include "jailer/minimal_jail.h"
#include "sandbox/keeper/cgroup_limits.h"
#include "sandbox/mounts/answers.h"
#include "sandbox/mounts/sources.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/store/installed_programs.h"

#define TIMEOUT_NS (300 * NS_PER_S) /* for a save, which may have to copy files */
#define END_TIMEOUT_MS 5000
#define RESTART_INTERVAL_NS (100 * NS_PER_MS)
#define NODES_PER_MIB 1024	/* a guest needs more than 1 KiB for each file that it remembers */
#define SOCKET_BUFFER (2 * MiB) /* as far as the host allows */
#define BOOT_ID "/proc/sys/kernel/random/boot_id"

/* What a start needs for a moment. */
struct launch {
	struct jail_folder folders[FS_MOUNTS_MAX];
	int fds[FS_FIRST_VOLUME_FD + FS_MOUNTS_MAX], owned[FS_FIRST_VOLUME_FD + FS_MOUNTS_MAX];
	size_t owned_count;
	struct buffer argv, texts; /* both hold pointers; the second owns its own */
	bool has_volumes;
};

static void launch_free(struct launch *launch)
{
	while (launch->owned_count)
		fd_drop(&launch->owned[--launch->owned_count]);
	for (size_t i = 0; i < launch->texts.len / sizeof(char *); i++)
		free(((char **)launch->texts.bytes)[i]);
	buffer_free(&launch->argv);
	buffer_free(&launch->texts);
}

static int give_fd(struct launch *launch, size_t number, int fd)
{
	return launch->fds[number] = launch->owned[launch->owned_count++] = fd;
}

static char *keep_text(struct launch *launch, char *text)
{
	buffer_append_pointer(&launch->texts, text);
	return text;
}

static void add_argument(struct launch *launch, char *owned)
{
	buffer_append_pointer(&launch->argv, keep_text(launch, owned));
}

static struct source_id identify(const char *path)
{
	struct stat st = { 0 };

	if (path)
		lstat(path, &st);
	return (struct source_id){ .dev = st.st_dev, .ino = st.st_ino };
}

/* A running guest keeps its other mounts if one source has gone. */
static int add_sources(struct file_server *server, struct launch *launch, struct err *e)
{
	for (size_t i = 0; i < mounts_count(server->record); i++) {
		const struct mount mount = mounts_at(server->record, i);
		const char *path = keep_text(launch, mount_source_path(&mount, e));

		if (!path && !server->is_connected)
			return -1;
		launch->folders[i] = (struct jail_folder){ .path = path,
							   .is_read_only = mount.is_read_only };
		server->sources[i] = identify(path);
		launch->fds[FS_FIRST_VOLUME_FD + i] = -1;
		if (mount.volume &&
		    give_fd(launch, FS_FIRST_VOLUME_FD + i, volume_open_usage(mount.volume, e)) < 0)
			return -1;
		launch->has_volumes |= mount.volume != NULL;
	}
	return 0;
}

static char *read_boot_id(void)
{
	scoped_buffer text = { 0 };

	return xstrdup(file_read_at(AT_FDCWD, BOOT_ID, KiB, &text) < 0 ? "" : (char *)text.bytes);
}

static void add_arguments(const struct record *record, struct launch *launch)
{
	json_t *secrets = json_object_get(json_object_get(record->json, "network"), "secrets");
	const uint64_t nodes = (uint64_t)record->size.memory_mib * NODES_PER_MIB;

	add_argument(launch, xstrdup("wick-fs"));
	add_argument(launch, xasprintf("%" PRIu64, min_u64(nodes, FS_NODES_MAX)));
	add_argument(launch, xasprintf("%c", json_array_size(secrets) ? FS_HAS_SECRETS : '-'));
	add_argument(launch, launch->has_volumes ? read_boot_id() : xstrdup(""));
	add_argument(launch, xstrdup(mounts_excludes(record)));
	add_argument(launch, xstrdup(mounts_includes(record)));
	for (size_t i = 0; i < mounts_count(record); i++) {
		const struct mount mount = mounts_at(record, i);

		add_argument(launch, xasprintf("%c%c%c", mount.is_read_only ? FS_READ_ONLY : '-',
					       mount.volume ? FS_VOLUME : '-',
					       mount.is_file ? FS_FILE : '-'));
		add_argument(launch, xstrdup(mount.volume ?: mount.source));
	}
	buffer_append_pointer(&launch->argv, NULL);
}

static int open_saved(const struct record *record)
{
	const struct chain *memories = &record->memories;
	struct err ignored;

	if (record->state == RECORD_RUNNING || !memories->count)
		return -1;
	return record_open(record, RECORD_MOUNTS, memories->numbers[memories->count - 1], O_RDONLY,
			   &ignored);
}

static void on_message(struct watch *watch, uint32_t events);

static int add_descriptors(struct file_server *server, struct launch *launch)
{
	int control[2], requests[2], errors[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
		return -1;
	server->control = watch_make(&server->loop, control[0], on_message);
	give_fd(launch, FS_CONTROL_FD, control[1]);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, requests) < 0)
		return -1;
	server->requests = requests[0];
	give_fd(launch, FS_REQUESTS_FD, requests[1]);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		setsockopt(requests[i], SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BUFFER },
			   sizeof(int));
	if (pipe2(errors, O_NONBLOCK | O_CLOEXEC) < 0)
		return -1;
	server->stderr_fd = errors[0];
	give_fd(launch, STDERR_FILENO, errors[1]);
	give_fd(launch, FS_SAVED_FD, open_saved(server->record));
	give_fd(launch, FS_RESERVE_FD, launch->has_volumes ? reserve_open() : -1);
	launch->fds[STDIN_FILENO] = launch->fds[STDOUT_FILENO] = -1;
	launch->fds[FS_TABLE_FD] = server->table;
	launch->fds[FS_STORE_IN_FD] = server->store[0];
	launch->fds[FS_STORE_OUT_FD] = server->store[1];
	return fd_set_nonblocking(control[0]) < 0 ? -1 : watch_set(&server->control, EPOLLIN);
}

static int spawn(struct file_server *server, struct err *e)
{
	scoped(launch_free) struct launch launch = { 0 };
	const size_t count = mounts_count(server->record);
	const struct jail_folders folders = { .list = launch.folders,
					      .count = count,
					      .own_fds_name = FS_OWN_FDS_DIR };
	const struct cgroup_limits limits = file_server_limits();
	const int program = installed_helper(HELPER_FS, e);

	server->next_start = monotonic_ns() + RESTART_INTERVAL_NS;
	if (program < 0 || add_sources(server, &launch, e) < 0)
		return -1;
	if (add_descriptors(server, &launch) < 0)
		return fail_errno(e, "start wick-fs");
	add_arguments(server->record, &launch);
	server->cgroup = cgroup_create(server->cgroup_parent, "files", server->record->id, &limits);

	const pid_t pid = minimal_jail_start_with(&folders, program, (char **)launch.argv.bytes,
						  launch.fds, FS_FIRST_VOLUME_FD + count,
						  cgroup_fd(server->cgroup), e);
	if (pid < 0)
		return wrap(e, "start wick-fs");
	server->pid = pid;
	return 0;
}

/* Returns whether the server has left a reason, which is then in @e. */
static bool reap(struct file_server *server, struct err *e)
{
	char text[sizeof(e->text) / 2] = "";

	if (server->pid) {
		kill(server->pid, SIGKILL);
		child_wait(server->pid);
		(void)!read(server->stderr_fd, text, sizeof(text) - 1);
	}
	server->pid = 0;
	watch_close(&server->control);
	fd_drop(&server->requests);
	fd_drop(&server->stderr_fd);
	cgroup_remove(&server->cgroup);
	text[strcspn(text, "\n")] = '\0';
	text_sanitize(text, strlen(text));
	(void)fail(e, "wick-fs has ended: %s", *text ? text : "see whether it was killed");
	return *text;
}

static void tell_user(struct file_server *server, const struct err *e)
{
	struct fs_message notice = { .type = FS_TELL_USER }, reply;
	scoped_fd none = -1;

	(void)snprintf(notice.text, sizeof(notice.text), "%s", e->text);
	mounts_answer(server->record, &notice, -1, &reply, &none);
}

static void restart_soon(struct file_server *server)
{
	if (timer_open(&server->restart, &server->loop, server->restart.watch.ready) == 0)
		timer_fire_by(&server->restart, server->next_start);
}

static void restart(struct file_server *server)
{
	struct err e, ignored;

	if (server->pid || (spawn(server, &e) == 0 && file_server_connect(server, &e) == 0))
		return;
	reap(server, &ignored);
	tell_user(server, &e);
	server->next_start += NS_PER_S;
	restart_soon(server);
}

static void on_restart(struct watch *watch, uint32_t events)
{
	restart(container_of(timer_expired(watch), struct file_server, restart));
}

/* The guest's requests wait for the next server, which gets them from the monitor. */
static void replace(struct file_server *server)
{
	if (reap(server, &server->failure) && server->is_connected) {
		tell_user(server, &server->failure);
		server->next_start += NS_PER_S;
	}
	if (server->is_connected)
		restart_soon(server);
}

static int send_message(struct file_server *server, const struct fs_message *message, int file)
{
	const size_t len = offsetof(struct fs_message, text) + strlen(message->text) + 1;

	return unix_send(server->control.fd, message, len, &file, file >= 0) < 0 ? -1 : 0;
}

/* Returns whether the server still has the right source. */
static bool check_source(struct file_server *server, const struct fs_message *question,
			 struct fs_message *reply)
{
	const uint32_t index = question->mount;
	const struct mount mount = mounts_at(server->record, index);
	struct err e;
	scoped_heap char *path = mount_source_path(&mount, &e);
	const struct source_id now = identify(path), *then = &server->sources[index];

	reply->type = path ? FS_YES : FS_NO;
	if (!path && strcmp(question->text, FS_WANTS_REASON) == 0)
		(void)snprintf(reply->text, sizeof(reply->text), "%s", e.text);
	return !path || (now.dev == then->dev && now.ino == then->ino);
}

static bool answer(struct file_server *server, const struct fs_message *question, int file)
{
	struct fs_message reply = { 0 };
	scoped_fd reply_file = -1;

	if (question->mount >= mounts_count(server->record))
		return false;
	if (question->type != FS_ASK_SOURCE)
		mounts_answer(server->record, question, file, &reply, &reply_file);
	else if (!check_source(server, question, &reply))
		return false;
	return send_message(server, &reply, reply_file) == 0;
}

static void on_message(struct watch *watch, uint32_t events)
{
	struct file_server *server = container_of(watch, struct file_server, control);
	scoped(passed_fds_close) struct passed_fds passed = { 0 };
	struct fs_message message = { 0 };
	const ssize_t got = unix_receive(watch->fd, &message, sizeof(message) - 1, &passed);

	if (got < 0 && errno == EAGAIN)
		return;
	if (got <= 0) {
		replace(server);
	} else if (message.type != FS_READY && message.type != FS_SAVED) {
		if (!answer(server, &message, passed.count ? passed.fds[0] : -1))
			replace(server);
	} else if (message.type == server->awaited) {
		server->awaited = 0;
		text_sanitize(message.text, strlen(message.text));
		(void)fail(&server->failure, "%s", message.text);
	}
}

static int await(struct file_server *server, enum fs_message_type type, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + TIMEOUT_NS;
	uint64_t now;

	server->awaited = type;
	while (server->awaited && server->pid && (now = monotonic_ns()) < deadline)
		loop_turn(&server->loop, (int)((deadline - now) / NS_PER_MS + 1));
	if (server->awaited && server->pid) {
		replace(server);
		return fail(e, "wick-fs does not answer; check the disks of the mounted folders");
	}
	*e = server->failure;
	return *e->text ? -1 : 0;
}

static void on_event(struct watch *watch, uint32_t events)
{
	loop_turn(&container_of(watch, struct file_server, in_keepers_loop)->loop, 0);
}

static int hold_volumes(struct file_server *server, struct err *e)
{
	for (size_t i = 0; i < mounts_count(server->record); i++) {
		const char *name = mounts_at(server->record, i).volume;

		if (!name)
			continue;
		server->volumes[i] = volume_hold(name, e);
		if (server->volumes[i] < 0)
			return -1;
	}
	return 0;
}

int file_server_open(struct file_server *server, const struct record *record, struct vm *vm,
		     struct loop *loop, int cgroup_parent, struct err *e)
{
	if (!mounts_count(record))
		return 0;
	if (mounts_count(record) > FS_MOUNTS_MAX)
		return fail(e, "it has over %d mounts; upgrade Wick", FS_MOUNTS_MAX);
	*server = (struct file_server){
		.record = record,
		.vm = vm,
		.control.fd = -1,
		.restart.watch = { .fd = -1, .ready = on_restart },
		.table = memfd_create("wick-fs", MFD_CLOEXEC),
		.store = { -1, -1 },
		.volumes = { [0 ... FS_MOUNTS_MAX - 1] = -1 },
		.cgroup_parent = cgroup_parent,
		.requests = -1,
		.stderr_fd = -1,
	};
	if (hold_volumes(server, e) < 0 || loop_init(&server->loop, e) < 0)
		return -1;
	server->in_keepers_loop = watch_make(loop, server->loop.epoll_fd, on_event);
	if (server->table < 0 || watch_set(&server->in_keepers_loop, EPOLLIN) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, server->store) <
		    0)
		return fail_errno(e, "start wick-fs");
	return spawn(server, e);
}

int file_server_await_ready(struct file_server *server, struct err *e)
{
	return server->record ? await(server, FS_READY, e) : 0;
}

int file_server_connect(struct file_server *server, struct err *e)
{
	if (!server->record)
		return 0;

	scoped_fd socket = fd_take(&server->requests);
	server->is_connected = true;
	return vm_connect_file_server(server->vm, socket, e);
}

int file_server_save(struct file_server *server, const struct record *next, struct err *e)
{
	const struct chain *memories = &next->memories;

	if (!server->record)
		return 0;

	scoped_fd file = record_open(next, RECORD_MOUNTS, memories->numbers[memories->count - 1],
				     O_WRONLY | O_CREAT | O_EXCL, e);
	if (file < 0)
		return -1;
	loop_turn(&server->loop, 0); /* which notices a server that has just been killed */
	restart(server);
	if (send_message(server, &(struct fs_message){ .type = FS_SAVE }, file) < 0)
		return fail_errno(e, "save its mounts: reach wick-fs");
	return await(server, FS_SAVED, e) < 0 ? wrap(e, "save its mounts") : 0;
}

void file_server_go_on(struct file_server *server)
{
	if (server->pid)
		send_message(server, &(struct fs_message){ .type = FS_GO_ON }, -1);
}

struct loop *file_server_loop(struct file_server *server)
{
	return server->record ? &server->loop : NULL;
}

void file_server_ask_to_end(struct file_server *server)
{
	if (server->pid)
		shutdown(server->control.fd, SHUT_WR);
}

void file_server_close(struct file_server *server)
{
	struct err ignored;

	if (!server->record)
		return;
	if (server->pid)
		poll(&(struct pollfd){ server->control.fd, POLLRDHUP }, 1, END_TIMEOUT_MS);
	reap(server, &ignored);
	fd_drop(&server->store[0]);
	fd_drop(&server->store[1]);
	for (size_t i = 0; i < FS_MOUNTS_MAX; i++)
		fd_drop(&server->volumes[i]);
}
