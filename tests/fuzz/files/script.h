/* The language of the file server's fuzzer. An input is a byte of options, and then steps. */
#pragma once

enum {
	FEW_NODES = 1 << 0,
	FEW_FDS = 1 << 1,
	HAS_SECRETS = 1 << 2,
	NO_INOTIFY = 1 << 3,
};

/* A step is one byte, and then whatever it takes. A lower byte is the opcode of a request. */
enum {
	STEP_RAW = 52,
	STEP_DISGUISE,
	STEP_AGENT,
	STEP_HOST,
	STEP_KEEPER,
	STEP_WAIT,
	STEP_INTERRUPT,
	STEP_KILL,
	STEP_SAVE,
	STEP_REPEAT,
};
#define STEP_KINDS 64
/* Added to a step, this has the next one come before the server has had a turn. */
#define AT_ONCE 0x80

/* The nodes that a request can name. Replies fill the variables, from A on. */
enum { LIVE, READ_ONLY, ONE_FILE, VOLUME, ROOT, CHANGES, FORGED, A, B, C, D, NODES };
#define MOUNTS ROOT

/* clang-format off */
enum {
	N_FILE, N_DIR, N_NEW, N_OTHER, N_BIG, N_LINK, N_OUT, N_SETUID, N_SUB, N_LONG,
	N_ENV, N_KEY, N_CERTIFICATE, N_TRACKED, N_INCLUDED, N_AWS, N_PRIVATE, N_LOG, N_TOKEN,
	N_GIT, N_BARE, N_HEAD, N_OBJECTS, N_REFS, N_CONFIG, N_HOOKS, N_HOOK, N_SAMPLE, N_PROBE,
	N_ENVRC, N_VSCODE, N_TASKS, N_SCRIPTS, N_UPPER_GIT, N_CANARY, N_CHANGES, N_NUMBERED,
	N_DOT, N_DOTS, N_PATH_OUT, N_EMPTY, N_TOO_LONG, NAMES
};
enum {
	T_FILE, T_DEEPER, T_UP, T_UP_FILE, T_UP_OUT, T_ABSOLUTE, T_DOWN_UP, T_THROUGH_OUT,
	T_LINK, T_NEW, T_HOOKS, T_ENVRC, T_PROBE, TARGETS
};
/* clang-format on */
/* N_NUMBERED is the next of so many long names. */
#define NUMBERED_NAMES 20
enum { M_FILE, M_DIR, M_SETUID, M_SETGID, M_NONE, M_FIFO, M_SOCKET, M_CHAR, M_BLOCK, M_BAD, MODES };
enum { FOR_READING, FOR_WRITING, FOR_APPENDING, FOR_TRUNCATING, FOR_NEW_FILE, OPEN_FLAGS };

/* What STEP_DISGUISE does to the next request. Each takes a number. */
enum { AS_REPEAT, AS_REPLAY, AS_THREAD, WITH_ROOM, CUT_SHORT, TOO_LONG, DISGUISES };

/* Each takes a mount, one of the paths, and one more byte. */
enum {
	HOST_WRITE,
	HOST_REPLACE,
	HOST_MKDIR,
	HOST_REMOVE,
	HOST_RENAME,
	HOST_LINK,
	HOST_CHMOD,
	HOST_SWAP,
	HOST_LOCK,
	HOST_WRITE_SECRET,
	HOST_MOVE_SOURCE,
	HOST_STEPS
};
enum { P_FILE, P_DIR, P_NEW, P_OTHER, P_DIR_FILE, P_DIR_DIR, P_DIR_NEW, P_BARE, PATHS };
enum { S_ENV, S_TOKEN, S_CONFIG, SECRETS };

/* The bits of STEP_KEEPER */
enum { REFUSES_WRITES = 1, REFUSES_REPOSITORY = 2, REFUSES_CONFIG = 4, LOSES_FILES = 8 };
/* STEP_INTERRUPT takes one of these, and the number of system calls to let pass first. */
enum { BY_ERROR, BY_KILL, BY_SWAP, INTERRUPTIONS };
/* STEP_SAVE takes one of these. */
enum { AND_GO_ON, AND_LOAD, AND_DAMAGE, AFTER_SAVES };
#define DAMAGED_BYTES_MAX 4
