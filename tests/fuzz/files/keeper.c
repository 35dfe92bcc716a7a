#include "tests/fuzz/files/keeper.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/net/unix_socket.h"
#include "proto/file_server.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/fuzz.h"

#define READ_MAX (4 * MiB)

static int control = -1;
static uint8_t refusals;
static bool has_saved;
static ino_t sources[MOUNTS]; /* as the server was given them */

static ino_t source_now(unsigned mount)
{
	scoped_fd fd = host_open_source(mount, O_PATH);
	struct stat st;

	return fd < 0 || fstat(fd, &st) < 0 ? 0 : st.st_ino;
}

int fake_keeper_connect(void)
{
	int pair[2];

	require_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
	control = pair[0];
	for (unsigned i = 0; i < MOUNTS; i++)
		sources[i] = source_now(i);
	return pair[1];
}

void fake_keeper_disconnect(void)
{
	fd_drop(&control);
}

void fake_keeper_set_refusals(uint8_t bits)
{
	refusals = bits;
}

static void say(enum fs_message_type type, const char *text, int file)
{
	struct fs_message message = { .type = type };
	const char *end = stpcpy(message.text, text);

	require_ok(unix_send(control, &message, end + 1 - (char *)&message, &file, file >= 0));
}

static void answer(bool is_yes)
{
	say(is_yes ? FS_YES : FS_NO, "", -1);
}

static void answer_with_file(const char *bytes, size_t len)
{
	scoped_fd file = refusals & LOSES_FILES ? -1 : file_holding(bytes, len);

	say(FS_YES, "", file);
}

/* A file that is too large to search counts as one that has the text. */
static bool holds(int file, const char *text)
{
	struct stat st;

	require(file >= 0 && fstat(file, &st) == 0);
	if ((uint64_t)st.st_size > READ_MAX)
		return true;

	scoped_heap char *bytes = xzalloc(st.st_size + 1);
	require_ok(pread_all(file, bytes, st.st_size, 0));
	return memmem(bytes, st.st_size, text, strlen(text));
}

static void answer_about_source(unsigned mount)
{
	const ino_t now = source_now(mount);

	if (now && now != sources[mount])
		process_kill();
	answer(now && now == sources[mount]);
}

static void change_config(const struct fs_message *question, int file)
{
	require(question->mount == LIVE);
	if ((refusals & REFUSES_CONFIG) || process_is_killed()) {
		say(FS_NO, "that setting names a program", -1);
		return;
	}
	process_before_host_change();
	host_change_config(question->text, file < 0);
	process_after_host_change();
	answer(true);
}

static void handle(const struct fs_message *message, int file)
{
	static const char list[] = "dscripts\0p" LISTED_HOOK, copy[] = "[remote \"origin\"]\n";
	const uint32_t type = message->type;

	require(message->mount < MOUNTS && type >= FS_READY && type <= FS_ASK_CONFIG_CHANGE);
	if (type == FS_SAVED) {
		has_saved = !*message->text;
		say(FS_GO_ON, "", -1);
	} else if (type == FS_ASK_SOURCE) {
		answer_about_source(message->mount);
	} else if (type == FS_ASK_TRACKED) {
		answer(strcmp(message->text, "tracked.key") == 0);
	} else if (type == FS_ASK_SECRETS) {
		answer(holds(file, SECRET_TEXT));
	} else if (type == FS_ASK_GUARDED && !(refusals & REFUSES_WRITES)) {
		answer_with_file(list, sizeof(list));
	} else if (type == FS_ASK_NEW_REPOSITORY) {
		answer(!(refusals & REFUSES_REPOSITORY));
	} else if (type == FS_ASK_CONFIG_COPY && holds(file, HIDDEN_TEXT)) {
		answer_with_file(copy, strlen(copy));
	} else if (type == FS_ASK_CONFIG_CHANGE) {
		change_config(message, file);
	} else if (type != FS_READY) {
		answer(type == FS_TELL_USER);
	}
}

void fake_keeper_answer(void)
{
	struct passed_fds passed = { 0 };
	struct fs_message message;

	for (ssize_t len; (len = unix_receive(control, &message, sizeof(message), &passed)) > 0;) {
		require(((char *)&message)[len - 1] == '\0' && passed.count <= 1);
		handle(&message, passed.count ? passed.fds[0] : -1);
		passed_fds_close(&passed);
	}
}

void fake_keeper_ask_to_save(int file)
{
	has_saved = false;
	say(FS_SAVE, "", file);
}

bool fake_keeper_has_saved(void)
{
	return has_saved;
}
