#include "fs/keeper.h"

#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "fs/state.h"
#include "proto/archive/index.h"

#define SHOWN_PATH_MAX 400

static struct watch control;
static int file_to_save = -1;
static bool has_gone;

static void send_message(enum fs_message_type type, uint32_t mount, const char *text, int file)
{
	struct fs_message message = { .type = type, .mount = mount };

	(void)snprintf(message.text, sizeof(message.text), "%s", text);
	unix_send(server.control_fd, &message,
		  offsetof(struct fs_message, text) + strlen(message.text) + 1, &file, file >= 0);
}

/* A request to save can come at any time, and waits until the guest's request is finished. */
static bool receive(struct fs_message *message, int *file)
{
	scoped(passed_fds_close) struct passed_fds passed = { 0 };

	*message = (struct fs_message){ 0 };
	if (unix_receive(server.control_fd, message, sizeof(*message) - 1, &passed) <= 0) {
		has_gone = true;
		return false;
	}
	if (message->type == FS_SAVE)
		file = &file_to_save;
	if (file && passed.count)
		*file = fd_take(&passed.fds[0]);
	return true;
}

bool keeper_ask(enum fs_message_type type, const struct mount *mount, const char *text, int file,
		int *reply_file)
{
	struct fs_message reply;

	if (reply_file)
		*reply_file = -1;
	if (type != FS_TELL_USER && strlen(text) >= sizeof(reply.text))
		return false;
	send_message(type, mount_index(mount), text, file);
	while (receive(&reply, reply_file) && reply.type != FS_YES && reply.type != FS_NO)
		continue;
	/* A missing answer must not pass for a no, which may mean that a file has no secret. */
	if (has_gone)
		_exit(EXIT_SUCCESS);
	if (reply.type == FS_NO && *reply.text && type != FS_TELL_USER)
		keeper_ask(FS_TELL_USER, mount, reply.text, -1, NULL);
	return reply.type == FS_YES;
}

int refuse(int errnum, const char *action, const struct mount *mount, const char *path,
	   const char *why)
{
	scoped_heap char *whole = path_join(mount->title, path);
	scoped_heap char *text = xasprintf("%s %s%.*s: %s", action,
					   mount->is_volume ? "the volume " : "", SHOWN_PATH_MAX,
					   whole, why);

	keeper_ask(FS_TELL_USER, mount, text, -1, NULL);
	return -errnum;
}

/* An earlier handler's question may have taken the message that this event was for. */
static void on_message(struct watch *watch, uint32_t events)
{
	struct fs_message message;

	if (file_to_save < 0)
		receive(&message, NULL);
}

int keeper_watch(struct err *e)
{
	control = watch_make(&server.loop, server.control_fd, on_message);
	return watch_set(&control, EPOLLIN) < 0 ? fail_errno(e, "watch the keeper") : 0;
}

static void save_and_hold(void)
{
	scoped_fd file = fd_take(&file_to_save);
	struct fs_message message;
	struct err e;

	send_message(FS_SAVED, 0, state_save(file, &e) < 0 ? e.text : "", -1);
	while (receive(&message, NULL) && message.type != FS_GO_ON && message.type != FS_SAVE)
		continue;
}

void keeper_serve(void)
{
	has_gone = false;
	send_message(FS_READY, 0, "", -1);
	while (!has_gone) {
		if (file_to_save >= 0)
			save_and_hold();
		else
			loop_turn(&server.loop, -1);
	}
}
