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
/* With this one, the guest's names and TCP connections go to the host. */
#define AGENT_NETWORK "WICK_NETWORK"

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
	/* A new one means a fork. The commands so far then run on, with their output discarded. */
	uint64_t identity;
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
	uint16_t has_terminal; /* whose output is all on AGENT_STDOUT */
	uint16_t is_chore;
	struct agent_window window;
	uint64_t process_max; /* with threads; or 0 */
	uint64_t releases;    /* the id of a command whose host has died; or 0 */
};

/*
 * A chore is a command that the agent does itself, so the image needs no program for it. The first
 * argument names it. One that fails exits with 1, and says why on AGENT_STDERR.
 */
#define CHORE_NOTHING "nothing"
#define CHORE_SYNC "sync"     /* writes the page cache to the disk */
#define CHORE_TRUST "trust"   /* reads an authority's certificate, and then public roots */
#define CHORE_PACK "pack"     /* PATH SIZE_MAX: writes a parcel (parcel/parcel.h) */
#define CHORE_UNPACK "unpack" /* DESTINATION NAME: reads one, for the user to own */
#define CHORE_OPEN_WORKSPACE "open-workspace"	/* reads one into AGENT_WORKSPACE */
#define CHORE_CLOSE_WORKSPACE "close-workspace" /* SIZE_MAX: kills all, and writes the changes */

#define AGENT_WORKSPACE "/workspace"

struct agent_attach {
	uint64_t id;
};

struct agent_attached {
	uint64_t signals_taken; /* the host sends the later ones again */
};

/* For the command's process group; SIGKILL is for all that it has started. */
struct agent_signal {
	uint32_t number;
};

enum agent_limit { AGENT_NO_LIMIT, AGENT_PROCESSES, AGENT_MEMORY, AGENT_DISK, AGENT_LIMITS };

struct agent_exited {
	uint32_t exit_code;
	uint32_t signal;      /* that killed it, or 0 */
	uint64_t limit;	      /* that made it fail */
	uint64_t peak_memory; /* in bytes, with the page cache that it filled */
};

/*
 * Each lookup and each TCP connection has a vsock connection of its own. After its first bytes, it
 * carries the TCP stream as it is. A half-close stands for a FIN, and a close before that for a
 * reset.
 */
#define AGENT_OUTBOUND_PORT 53 /* the host's */
#define AGENT_INBOUND_PORT 54  /* the guest's */

enum agent_purpose { AGENT_LOOK_UP, AGENT_CONNECT };

/* Begins a call to the host. */
struct agent_opening {
	uint8_t version, purpose;
	uint16_t port;
	char host[256]; /* a name or an address, ended by a NUL */
};

/* The one byte that answers a lookup. Without it, the lookup has failed. */
enum { AGENT_NAME_EXISTS = 1, AGENT_NO_SUCH_NAME };

/* Begins a call to the guest. */
struct agent_arrival {
	uint16_t port; /* on its loopback interface */
};
