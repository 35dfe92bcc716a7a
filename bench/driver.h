/* Drives a monitor, Wick's or a peer's, by Firecracker's API. Any failure ends the program. */
#pragma once

#include "sandbox/monitor.h"

struct guest {
	unsigned memory_mib;
	enum init {
		INIT_PORT_WRITER, /* a process that writes to the serial port itself, without end */
		INIT_TTY_WRITER,  /* one that has the kernel's driver do so */
		INIT_AGENT,
	} init;
};

/* Starts a program with its standard output going to monitor->output_fd. */
void spawn(struct monitor *monitor, char *const *arguments);
/* Returns as soon as the API socket takes a connection. */
void launch(struct monitor *monitor, const char *program);
/* Ends the monitor, and lets the host finish tearing it down. */
void retire(struct monitor *monitor);

void call(struct monitor *monitor, const char *method, const char *path, json_t *body);
void configure(struct monitor *monitor, struct guest guest);
void start(struct monitor *monitor);
void save(struct monitor *monitor);
void load(struct monitor *monitor, bool is_prepared);

/* Each of these returns the time at which the first output arrived. */
uint64_t await_init(struct monitor *monitor);
uint64_t await_any_output(struct monitor *monitor);
uint64_t run_echo(void);
