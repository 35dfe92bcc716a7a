/* Drives a monitor, Wick's or a peer's, by Firecracker's API. Any failure ends the program. */
#pragma once

#include "base/buffer.h"
#include "sandbox/keeper/monitor_api.h"

#define API_SOCKET "api.sock"
#define VSOCK_SOCKET "vsock.sock"

/* The files are in the working folder. */
struct program {
	const char *monitor, *jailer;
	bool is_wick;
};

struct guest {
	unsigned memory_mib;
	enum init {
		INIT_PORT_WRITER, /* a process that writes to the serial port itself, without end */
		INIT_TTY_WRITER,  /* one that has the kernel's driver do so */
		INIT_AGENT,
	} init;
	bool tracks_dirty_pages;
};

/* The times at which what is measured begins and ends. */
uint64_t span_begin(void);
uint64_t span_end(void);
/* Has the next span, if there is one, marked for the tracer, and listed in "spans". Frees @name. */
void profile_next_span(char *name);

double ms_between(uint64_t began, uint64_t ended);
double ms_since(uint64_t began);
/* Lets the host finish what it does in the background. */
void settle(void);
void await_ready(int fd);

/* Starts a program with its standard output going to monitor->output_fd. */
void spawn(struct monitor *monitor, char *const *arguments);
/* These return as soon as the API socket takes a connection. */
void launch(struct monitor *monitor, const struct program *program);
void launch_as(struct monitor *monitor, char *const *arguments, const char *dir);
/* Ends the monitor, and settles. */
void stop_monitor(struct monitor *monitor);

void call(struct monitor *monitor, const char *method, const char *path, json_t *body);
void configure(struct monitor *monitor, struct guest guest);
void start(struct monitor *monitor);
void set_state(struct monitor *monitor, const char *state);
/* Makes "state" and "memory", and under Wick's agent "working-set". */
void take_snapshot(const struct program *program, struct guest guest);
/* The body of a load. */
json_t *load_request(bool prefaults);

/* Each of these returns the time at which the first output arrived. */
uint64_t await_init(struct monitor *monitor);
uint64_t await_any_output(int fd);
/* @output may be NULL. */
uint64_t run_in_guest(const char *vsock_path, char *const *arguments, struct buffer *output);
uint64_t run_echo(const char *vsock_path);
