#include "vmm/console.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fd.h"

/* Plain ioctls stand in for tcsetattr(), so that the seccomp policies can name them exactly. */
static struct termios saved_modes;
static volatile sig_atomic_t is_raw;

static int without_blocking(int fd, int access)
{
	int own = fd_reopen_nonblocking(fd, access);

	if (own >= 0)
		return own;
	fd_set_nonblocking(fd);
	return fd;
}

static bool stdin_is_ours(void)
{
	struct stat st;

	if (!isatty(STDIN_FILENO))
		return fstat(STDIN_FILENO, &st) == 0 && S_ISFIFO(st.st_mode);

	/* Touching the terminal from a shell's background would stop the process. */
	pid_t foreground = tcgetpgrp(STDIN_FILENO);
	return foreground < 0 || foreground == getpgrp();
}

struct console console_open(void)
{
	return (struct console){
		.input_fd = stdin_is_ours() ? without_blocking(STDIN_FILENO, O_RDONLY) : -1,
		.output_fd = without_blocking(STDOUT_FILENO, O_WRONLY),
	};
}

void console_make_raw(const struct console *console)
{
	if (is_raw || console->input_fd < 0 || ioctl(STDIN_FILENO, TCGETS, &saved_modes) < 0)
		return;

	struct termios modes = saved_modes;
	modes.c_lflag &= ~(ICANON | ECHO | ISIG | IEXTEN);
	modes.c_iflag &= ~(ICRNL | IXON);
	is_raw = true;
	ioctl(STDIN_FILENO, TCSETS, &modes);
}

void console_restore(void)
{
	if (is_raw)
		ioctl(STDIN_FILENO, TCSETS, &saved_modes);
}
