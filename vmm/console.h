/* The process's standard input and output, as the host's end of the serial console. */
#pragma once

struct console {
	int input_fd;  /* -1 unless stdin is a pipe, or a terminal with us in its foreground */
	int output_fd; /* neither one blocks */
};

struct console console_open(void);

/* Lets every key, Ctrl-C included, through to the guest. */
void console_make_raw(const struct console *console);
/* Undoes console_make_raw(). Safe in a signal handler. */
void console_restore(void);
