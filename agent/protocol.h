/*
 * How the host talks to wick-agent, in the messages of base/channel.h. A snapshot holds a running
 * agent, so this is versioned like a stored format.
 *
 * A connection serves one command, but the command belongs to the agent: if the connection is
 * lost, the host makes another and attaches again.
 *
 *	agent: HELLO
 *	host:  SYNC, then START or ATTACH
 *	agent: ATTACHED, or REFUSED
 *	both:  the streams' messages (base/stream.h); the host may send SIGNAL and RESIZE
 *	agent: EXITED, after the last output
 *	host:  RELEASE
 */
#pragma once

#include "base/stream.h"

#define AGENT_PORT 52
#define AGENT_VERSION 1
#define AGENT_COMMANDS_MAX 256
#define AGENT_START_MAX (4 * MiB)
#define AGENT_REPLY_MAX (64 * KiB)

/* With this variable on the kernel's command line, the file system grows to fill its disk. */
#define AGENT_GROW "WICK_GROW"

/* Streams have the numbers of the command's descriptors. */
enum { AGENT_STDIN, AGENT_STDOUT, AGENT_STDERR, AGENT_STREAMS };

enum agent_message {
	AGENT_HELLO = 16,
	AGENT_SYNC,
	AGENT_START,
	AGENT_ATTACH,
	AGENT_ATTACHED,
	AGENT_REFUSED, /* with the reason as text */
	AGENT_SIGNAL,
	AGENT_EXITED,
	AGENT_RELEASE, /* forget the command, and kill it if it still runs */
	AGENT_RESIZE,
};

struct agent_hello {
	uint32_t version;
};

/* Opens every connection, so no command runs in a clone that has stale time or entropy. */
struct agent_sync {
	uint64_t realtime_ns;
	uint8_t entropy[32];
};

struct agent_window {
	uint16_t rows, columns;
};

/*
 * Followed by the working folder, the user, the arguments and the environment, each ended by a NUL.
 * If the id is in use this only attaches, so a host that does not know whether it arrived can send
 * it again.
 */
struct agent_start {
	uint64_t id;
	uint32_t argument_count, variable_count;
	uint32_t has_terminal; /* whose output is all on AGENT_STDOUT */
	struct agent_window window;
};

struct agent_attach {
	uint64_t id;
};

struct agent_attached {
	uint64_t signals_taken; /* the host sends the later ones again */
};

/* For the command's process group. */
struct agent_signal {
	uint32_t number;
};

struct agent_exited {
	uint32_t exit_code;
	uint32_t signal; /* that killed it, or 0 */
};
