/*
 * How the host talks to wick-agent, in the messages of base/channel.h. A snapshot holds a running
 * agent, so this is versioned like a stored format.
 *
 * A connection serves one command, but the command belongs to the agent: if the connection is
 * lost, the host makes another and attaches again.
 *
 *	agent: HELLO
 *	host:  SYNC, then START or ATTACH
 *	agent: ATTACHED, or REFUSED; for a tap that has found its job, also TAPPED
 *	both:  the streams' messages (base/stream.h); the host may send SIGNAL and RESIZE
 *	agent: EXITED, after the last output
 *	host:  RELEASE
 *
 * A connection without a command asks about jobs: after SYNC, each AWAIT_JOB that the host sends
 * gets one JOB_ENDED.
 *
 * Messages grow only at their ends, and a reader ignores what it does not know there.
 */
#pragma once

#include <errno.h>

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
	AGENT_JOB_INFO,
	AGENT_RECORD, /* only within a builtin's output */
	AGENT_AWAIT_JOB,
	AGENT_JOB_ENDED,
};

struct agent_hello {
	uint32_t version;
	uint32_t features; /* which the first release's agents leave out */
};

enum agent_feature {
	AGENT_REPORTS_JOB_ENDS = 1, /* it takes AWAIT_JOB */
	AGENT_UPDATES_WORKSPACE = 2,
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
	uint32_t argc, env_count;
	uint16_t has_terminal; /* whose output is all on AGENT_STDOUT */
	uint8_t is_builtin, is_attachment;
	struct agent_window window;
	uint64_t process_max; /* with threads; or 0 */
	uint64_t releases;    /* the id of a command whose host has died; or 0 */
};

/*
 * A job is a process that belongs to no host. A tap is a command that stands for it: its input and
 * signals go to the job, and its release leaves the job running. With arguments it starts one,
 * whose folder must exist and may be relative to the user's home. A tap that fails ends as a
 * builtin does.
 *
 * For a tap, this and the job's note, ended by a NUL, come before the working folder.
 */
struct agent_attachment {
	uint32_t pid; /* of a job that exists */
	uint32_t flags;
	/* Of a new one. */
	uint64_t timeout_ms; /* or 0 */
	uint64_t backlog;    /* how much of each output is kept */
};

enum {
	ATTACHMENT_FOLLOWS =
		1, /* it ends with the job, and has its output; else it ends with its input */
	ATTACHMENT_REPLAYS = 2,	   /* it begins with the backlog */
	ATTACHMENT_ENDS_INPUT = 4, /* its input's end is the job's too */
};

#define AGENT_BACKLOG_MAX (4 * MiB)
#define AGENT_NOTE_MAX (32 * KiB)
#define AGENT_ENDED_JOBS_MAX 32
#define AGENT_NO_SUCH_USER ENOKEY

struct agent_job_info {
	uint32_t pid, has_terminal;
};

/*
 * A builtin is a command that the agent does itself, so the image needs no program for it. The
 * first argument names it. One that fails exits with an errno, and says why on AGENT_STDERR.
 */
#define BUILTIN_NOTHING "nothing"
#define BUILTIN_NEW_MACHINE_ID "new-machine-id"
#define BUILTIN_SYNC "sync"	/* writes the page cache to the disk */
#define BUILTIN_TRUST "trust"	/* reads an authority's certificate, and then public roots */
#define BUILTIN_PACK "pack"	/* PATH SIZE_MAX: writes an archive (proto/archive/archive.h) */
#define BUILTIN_UNPACK "unpack" /* DESTINATION NAME: reads one, for the user to own */
#define BUILTIN_OPEN_WORKSPACE "open-workspace" /* reads one into AGENT_WORKSPACE */
/* For a large one: these two change a stock, which the third shows there through an overlay. */
#define BUILTIN_ADD_TO_LOWER "stock-workspace" /* reads an archive of what is new */
/* Reads paths, each with a NUL, deepest first. Leaves no trace of them on the disk. */
#define BUILTIN_ERASE_FROM_LOWER "unstock-workspace"
#define BUILTIN_MOUNT_WORKSPACE "mount-workspace"
/* SIZE_MAX FROM TO EXCLUDES: writes the changes since the sync FROM, which is 0 for the opening. */
#define BUILTIN_SYNC_WORKSPACE "sync-workspace"
#define BUILTIN_CLOSE_WORKSPACE "close-workspace" /* the same, once it has killed all commands */
/*
 * NUMBER: takes the host's changes, after the sync with that number. Reads a 64-bit length, that
 * many bytes of struct agent_expectation in the order of an index, and an archive. Writes each path
 * that it has left alone, with a NUL; ARCHIVE_ROOT stands for all.
 */
#define BUILTIN_UPDATE_WORKSPACE "update-workspace"

#define BUILTIN_JOBS "jobs"	/* writes a record of struct agent_job for each */
#define BUILTIN_STATS "gauge"	/* writes a struct agent_stats */
#define BUILTIN_TIMERS "timers" /* writes a struct agent_timers */
#define BUILTIN_DIAL "dial"	/* PATH: joins its streams to a Unix socket */

/* These write records of struct agent_entry. */
#define BUILTIN_STAT "stat"	       /* PATH */
#define BUILTIN_LIST "list"	       /* PATH DEPTH */
#define BUILTIN_MAKE_DIR "make-folder" /* PATH */
#define BUILTIN_MOVE "move"	       /* FROM TO */
#define BUILTIN_REMOVE "remove"	       /* PATH: writes none */
#define BUILTIN_WRITE "write"	       /* PATH METADATA, as lines of KEY:VALUE: reads the content */
#define BUILTIN_WATCH "watch" /* PATH FLAGS: an empty one, and then events until its input ends */
#define BUILTIN_START_WATCHER "start-watcher" /* PATH FLAGS NAME: keeps the events for: */
#define BUILTIN_TAKE_EVENTS "take-events"     /* NAME */
#define BUILTIN_STOP_WATCHER "stop-watcher"   /* NAME */
#define WATCH_RECURSIVE 'r'
#define WATCH_ENTRIES 'e'

/* PATH OFFSET MOST: writes a struct agent_extent, and the bytes. OFFSET may count from the end. */
#define BUILTIN_READ "read"

#define AGENT_CGROUPS "/sys/fs/cgroup/wick" /* has one for each command */
#define AGENT_WORKSPACE "/workspace"
#define AGENT_METADATA_MAX 4096
#define AGENT_UNKNOWN_SIZE UINT64_MAX /* so all of the file follows */

enum agent_event {
	AGENT_NO_EVENT,
	AGENT_CREATED,
	AGENT_WRITTEN,
	AGENT_REMOVED,
	AGENT_RENAMED,
	AGENT_CHANGED_MODE,
	AGENT_OVERFLOW, /* events were lost */
};

/*
 * Followed by the name, the path, the owner, the group, a link's target, and each key and value of
 * the metadata, all ended by a NUL. An event's name is relative to the watched folder.
 */
struct agent_entry {
	uint32_t event;
	uint32_t mode, target_mode; /* 0 for an event that has only a name */
	uint32_t mtime_ns;
	int64_t mtime_s;
	uint64_t size;
};

/* What a path must hold if it is to be changed. Followed by the path, and a NUL. */
struct agent_expectation {
	uint8_t type; /* of an archive's entry; 0 for nothing */
	uint8_t flags;
	uint16_t mode;
	uint32_t zero;
	uint64_t hash;
};

enum {
	EXPECTATION_IS_VITAL = 1, /* if it does not hold, nothing at all is changed */
	EXPECTATION_REMOVES = 2,  /* the path is deleted first */
};

struct agent_extent {
	uint64_t size, offset, len;
};

struct agent_stats {
	uint64_t busy_ticks, all_ticks;
	uint64_t work_us; /* the CPU time of all commands so far */
	uint64_t connections_open, connections_made;
	uint64_t memory, memory_used, memory_cached, disk, disk_used;
};

struct agent_timers {
	uint64_t are_pending; /* some process will go on without any input from the host */
};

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

struct agent_await_job {
	uint64_t id; /* of the tap that started it */
};

/* The body of JOB_ENDED. It also ends the EXITED of a tap that has followed its job to the end. */
struct agent_job_end {
	uint64_t id;
	uint32_t pid; /* 0 if there is no such job */
	uint32_t has_timed_out;
	uint64_t duration_ns;
	struct agent_exited result;
};

/* Followed by its note. */
struct agent_job {
	struct agent_job_info process;
	uint64_t is_over;
	struct agent_exited result;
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
