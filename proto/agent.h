/*
 * The protocol between the host and wick-agent. It runs over vsock, in the messages of
 * proto/channel.h. A connection serves one command:
 *
 *	agent: HELLO
 *	host:  SYNC, then START or ATTACH
 *	agent: REFUSED; or ATTACHED, and then JOB_INFO if the command is attached to a job
 *	both:  stream data and acknowledgements (proto/stream.h)
 *	host:  any SIGNAL and RESIZE, meanwhile
 *	agent: EXITED, after the last output
 *	host:  RELEASE
 *
 * A command outlives its connection, so a host that loses one connects again and sends ATTACH. In
 * place of a command, the host may send any number of AWAIT_JOB. Each gets one JOB_ENDED.
 *
 * Snapshots and paused sandboxes hold running agents, so a host must work with every released
 * agent. The protocol therefore grows by these rules:
 *
 * - An addition never changes AGENT_VERSION. The host refuses an agent of any other version.
 * - A message gains members only at its end, and a reader ignores bytes that it does not know.
 * - A new feature takes the next bit of enum agent_feature. If HELLO lacks that bit, the host does
 *   not use the feature, and refuses by name any request that needs it. All else keeps working.
 */
#pragma once

#include <errno.h>

#include "proto/stream.h"

#define AGENT_PORT 52
#define AGENT_VERSION 1
#define AGENT_COMMANDS_MAX 256
#define AGENT_START_MAX (4 * MiB)  /* the longest message to the agent */
#define AGENT_REPLY_MAX (64 * KiB) /* the longest message from the agent */

/* These variables are set on the guest kernel's command line. */
#define AGENT_GROW "WICK_GROW"	     /* grow the root file system to fill its disk */
#define AGENT_NETWORK "WICK_NETWORK" /* send DNS lookups and TCP connections to the host */

/* Streams have the numbers of the command's descriptors. */
enum { AGENT_STDIN, AGENT_STDOUT, AGENT_STDERR, AGENT_STREAMS };

/* A message's body is the struct of the same name, unless a comment says otherwise. */
enum agent_message {
	AGENT_HELLO = 16,
	AGENT_SYNC,
	AGENT_START,
	AGENT_ATTACH,
	AGENT_ATTACHED,
	AGENT_REFUSED, /* the reason, as text */
	AGENT_SIGNAL,
	AGENT_EXITED,
	AGENT_RELEASE, /* empty; the agent kills the command if it still runs, and forgets it */
	AGENT_RESIZE,  /* struct agent_window */
	AGENT_JOB_INFO,
	AGENT_RECORD, /* frames a record within a built-in's output */
	AGENT_AWAIT_JOB,
	AGENT_JOB_ENDED, /* struct agent_job_end */
};

struct agent_hello {
	uint32_t version;
	uint32_t features; /* the agent of Wick 0.1.0 omits this, which means 0 */
};

enum agent_feature {
	AGENT_REPORTS_JOB_ENDS = 1 << 0,  /* AWAIT_JOB, and struct agent_job_end after EXITED */
	AGENT_UPDATES_WORKSPACE = 1 << 1, /* BUILTIN_UPDATE_WORKSPACE */
	AGENT_MOUNTS = 1 << 2,		  /* struct agent_mounts */
};

/* Comes first on every connection, so that no command runs with a clone's stale time or entropy. */
struct agent_sync {
	uint64_t realtime_ns;
	uint8_t entropy[32];
	/* A new value means a fork: earlier commands keep running, with their output discarded. */
	uint64_t identity;
};

/*
 * Follows struct agent_sync in a sandbox that has mounts. Next comes their user, as text, and then
 * for each mount 32 bits of flags and its path. proto/mount_changes.h describes the file system.
 */
struct agent_mounts {
	uint32_t count;
};

enum { AGENT_MOUNT_READ_ONLY = 1, AGENT_MOUNT_FILE = 2, AGENT_MOUNT_LIVE = 4 };

struct agent_window {
	uint16_t rows, columns;
};

/*
 * Followed by NUL-terminated strings: the working directory, the user, argv and the environment. If
 * the id is in use, the agent attaches to that command, so a host can safely repeat a START.
 */
struct agent_start {
	uint64_t id;
	uint32_t argc, env_count;
	uint16_t has_terminal; /* all output is then on AGENT_STDOUT */
	uint8_t is_builtin, is_attachment;
	struct agent_window window;
	uint64_t process_max; /* threads count too; 0 for no limit */
	uint64_t releases;    /* a command to release first, since its client has died; or 0 */
};

struct agent_attach {
	uint64_t id;
};

struct agent_attached {
	uint64_t signals_taken; /* how many SIGNALs have arrived; the host resends the rest */
};

/* Goes to the command's process group. SIGKILL goes to all of the command's descendants. */
struct agent_signal {
	uint32_t number;
};

enum agent_limit { AGENT_NO_LIMIT, AGENT_PROCESSES, AGENT_MEMORY, AGENT_DISK, AGENT_LIMITS };

/* Followed by struct agent_job_end for an attachment that has followed its job to the end. */
struct agent_exited {
	uint32_t exit_code;
	uint32_t signal;      /* that killed the process, or 0 */
	uint64_t limit;	      /* the enum agent_limit that made the command fail */
	uint64_t peak_memory; /* in bytes, including page cache */
};

/*
 * A job is a detached process, which keeps running when its client disconnects. A client reaches it
 * through an attachment: a command that forwards input and signals to the job, and whose RELEASE
 * leaves the job running. An attachment that fails reports an errno, as a built-in does.
 *
 * With is_attachment, this struct and the job's note come between struct agent_start and its
 * strings. The note is NUL-terminated text that the agent only stores. A START with an argv starts
 * a new job, whose directory must exist and may be relative to the user's home.
 */
struct agent_attachment {
	uint32_t pid; /* of the existing job, if there is no argv */
	uint32_t flags;
	uint64_t timeout_ms; /* after which a new job is killed; or 0 */
	uint64_t backlog;    /* how many bytes of each output a new job keeps */
};

enum {
	ATTACHMENT_FOLLOWS = 1,	   /* stream output until the job ends; else end with the input */
	ATTACHMENT_REPLAYS = 2,	   /* begin with the job's backlog */
	ATTACHMENT_ENDS_INPUT = 4, /* close the job's input when the attachment's input ends */
};

#define AGENT_BACKLOG_MAX (4 * MiB)
#define AGENT_NOTE_MAX (32 * KiB)
#define AGENT_ENDED_JOBS_MAX 32
#define AGENT_NO_SUCH_USER ENOKEY

struct agent_job_info {
	uint32_t pid, has_terminal;
};

struct agent_await_job {
	uint64_t id; /* of the attachment that started the job */
};

struct agent_job_end {
	uint64_t id;
	uint32_t pid; /* 0 if there is no such job */
	uint32_t has_timed_out;
	uint64_t duration_ns;
	struct agent_exited result;
};

/*
 * A built-in is a command that the agent implements itself, so the image needs no program for it.
 * argv[0] is one of these names, and the capitals in its comment are the other arguments. On
 * failure it exits with an errno, and says why on AGENT_STDERR. For archives, see proto/archive/.
 */
#define BUILTIN_NOTHING "nothing"
#define BUILTIN_NEW_MACHINE_ID "new-machine-id"
#define BUILTIN_SYNC "sync"	/* writes the page cache to the disk */
#define BUILTIN_TRUST "trust"	/* reads the CA's certificate, and then public roots */
#define BUILTIN_PACK "pack"	/* PATH SIZE_MAX: writes an archive */
#define BUILTIN_UNPACK "unpack" /* DESTINATION NAME: reads an archive, for the user to own */
#define BUILTIN_JOBS "jobs"	/* writes a record of struct agent_job for each job */
#define BUILTIN_STATS "gauge"	/* writes a struct agent_stats */
#define BUILTIN_TIMERS "timers" /* writes a struct agent_timers */
#define BUILTIN_DIAL "dial"	/* PATH: connects its input and output to a Unix socket */

#define BUILTIN_OPEN_WORKSPACE "open-workspace" /* reads an archive into AGENT_WORKSPACE */
/* A large workspace is an overlay instead. These fill its lower directory, and then mount it. */
#define BUILTIN_ADD_TO_LOWER "stock-workspace" /* reads an archive of new files */
/* Reads NUL-terminated paths, deepest first, and deletes them without a trace on the disk. */
#define BUILTIN_ERASE_FROM_LOWER "unstock-workspace"
#define BUILTIN_MOUNT_WORKSPACE "mount-workspace"
/*
 * SIZE_MAX FROM TO EXCLUDES: writes an archive of the changes since the sync numbered FROM, which
 * is 0 for the initial state. This sync gets the number TO.
 */
#define BUILTIN_SYNC_WORKSPACE "sync-workspace"
#define BUILTIN_CLOSE_WORKSPACE "close-workspace" /* the same, after killing all commands */
/*
 * NUMBER: applies the host's changes, after the sync with that number. Reads a 64-bit length, that
 * many bytes of struct agent_expectation in path_compare() order, and an archive. Writes each path
 * that it has skipped, NUL-terminated. ARCHIVE_ROOT there means that it has skipped everything.
 */
#define BUILTIN_UPDATE_WORKSPACE "update-workspace"

/* These write records of struct agent_entry. */
#define BUILTIN_STAT "stat"	       /* PATH */
#define BUILTIN_LIST "list"	       /* PATH DEPTH */
#define BUILTIN_MAKE_DIR "make-folder" /* PATH */
#define BUILTIN_MOVE "move"	       /* FROM TO */
#define BUILTIN_WRITE "write" /* PATH METADATA: reads the content; METADATA is KEY:VALUE lines */
#define BUILTIN_WATCH "watch" /* PATH FLAGS: an empty record, then events until its input ends */
#define BUILTIN_TAKE_EVENTS "take-events" /* NAME: the events that the watcher has collected */

#define BUILTIN_START_WATCHER "start-watcher" /* PATH FLAGS NAME: starts collecting events */
#define BUILTIN_STOP_WATCHER "stop-watcher"   /* NAME */
#define BUILTIN_REMOVE "remove"		      /* PATH */
/* PATH OFFSET MAX: writes a struct agent_extent, then the bytes. OFFSET < 0 counts from the end. */
#define BUILTIN_READ "read"

/* The letters of FLAGS */
#define WATCH_RECURSIVE 'r'
#define WATCH_ENTRIES 'e' /* an event also describes its file */

#define AGENT_CGROUPS "/sys/fs/cgroup/wick" /* the parent of each command's cgroup */
#define AGENT_WORKSPACE "/workspace"
#define AGENT_METADATA_MAX 4096
#define AGENT_UNKNOWN_SIZE UINT64_MAX /* in struct agent_extent: the whole file follows */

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
 * Followed by NUL-terminated strings: the name, the path, the owner, the group, a link's target,
 * and each key and value of the metadata. An event's name is relative to the watched directory.
 */
struct agent_entry {
	uint32_t event;
	uint32_t mode, target_mode; /* 0 for an event that has only a name */
	uint32_t mtime_ns;
	int64_t mtime_s;
	uint64_t size;
};

/* What a path must hold for an update to change it. Followed by the NUL-terminated path. */
struct agent_expectation {
	uint8_t type; /* an enum archive_type; 0 if the path must not exist */
	uint8_t flags;
	uint16_t mode;
	uint32_t zero;
	uint64_t hash;
};

enum {
	EXPECTATION_IS_VITAL = 1, /* on a mismatch, the whole update is skipped */
	EXPECTATION_REMOVES = 2,  /* the path is deleted first */
};

struct agent_extent {
	uint64_t size, offset, len;
};

/* Followed by the job's note. */
struct agent_job {
	struct agent_job_info process;
	uint64_t is_over;
	struct agent_exited result;
};

struct agent_stats {
	uint64_t busy_ticks, all_ticks;
	uint64_t work_us; /* the CPU time of all commands so far */
	uint64_t connections_open, connections_made;
	uint64_t memory, memory_used, memory_cached, disk, disk_used;
};

struct agent_timers {
	uint64_t are_pending; /* some process will run again without any input from the host */
};

/*
 * Each DNS lookup and each TCP connection has its own vsock connection, which carries one of the
 * headers below and then the raw TCP stream. A half-close means FIN, and a close without one RST.
 */
#define AGENT_OUTBOUND_PORT 53 /* the host listens here */
#define AGENT_INBOUND_PORT 54  /* the agent listens here */

enum agent_purpose { AGENT_LOOK_UP, AGENT_CONNECT };

/* The header of a connection to the host. */
struct agent_outbound_header {
	uint8_t version, purpose;
	uint16_t port;	/* 0 for a lookup */
	char host[256]; /* a name or an address, NUL-terminated */
};

/* The host answers a lookup with one of these bytes, or closes the connection if it has failed. */
enum { AGENT_NAME_EXISTS = 1, AGENT_NO_SUCH_NAME };

/* The header of a connection to the guest. */
struct agent_inbound_header {
	uint16_t port; /* on the guest's loopback interface */
};
