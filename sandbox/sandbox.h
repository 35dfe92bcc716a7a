/*
 * The one API for sandboxes, which the command line, MCP, libwick and the service all call.
 *
 * A sandbox's state is in the store, where other processes may change it too. A handle keeps its
 * files open, and remembers the description that it last read. Any number of threads may use a
 * handle at once, except before sandbox_start() has returned and while it is closed. No call leaves
 * a child process to wait for, unless the sandbox is brief. A call that fails returns -1 or NULL,
 * with a code of base/err.h.
 */
#pragma once

#include <poll.h>

#include "sandbox/exec.h"
#include "sandbox/settings.h"

#define SANDBOX_ID_MAX 63

enum sandbox_state {
	SANDBOX_RUNNING,
	SANDBOX_PAUSED,
	SANDBOX_STOPPED, /* it has its disk, and no memory */
	SANDBOX_SNAPSHOT,
	SANDBOX_REMOVED,
};

/* Reports on slow work. The functions may be NULL. */
struct progress {
	void (*building)(void *context, const char *title);
	void (*waiting)(void *context);
	void (*step_done)(void *context, const char *step);
	void *context;
	int output_fd; /* for what a template's commands print; or -1 */
};

/* Making and ending. A new sandbox ends with its handle, unless it has been kept. */

/* Pulls and boots its image first if it must. It does not run yet. @progress may be NULL. */
struct sandbox *sandbox_create(const struct sandbox_spec *spec, const struct progress *progress,
			       struct err *e);

struct copy_spec {
	const char *name;
	char *const *labels;		     /* which add to the source's */
	const struct sandbox_limits *limits; /* in place of the source's; or NULL */
	bool is_snapshot;		     /* which never runs; or else a fork */
};

/*
 * The source may be in any state, and stays in it. The copy has the source's rules, and no
 * published port. A fork does not run yet.
 */
struct sandbox *sandbox_copy(struct sandbox *source, const struct copy_spec *spec, struct err *e);
/* Lets a new sandbox or a fork run. Returns as sandbox_resume() does. */
must_check int sandbox_start(struct sandbox *sandbox, struct err *e);
/* Waits until a started sandbox's agent answers. A first command would do that too. */
must_check int sandbox_await_ready(struct sandbox *sandbox, struct err *e);
/*
 * Starts a new sandbox or a fork for a pool, and waits until it is ready. If it @warms_shell, a
 * login shell's files are then in memory. Returns as sandbox_resume() does.
 */
must_check int sandbox_start_warm(struct sandbox *sandbox, bool warms_shell, struct err *e);
/* Makes a started sandbox or a snapshot last until it is removed, and sandbox_open() find it. */
must_check int sandbox_keep(struct sandbox *sandbox, struct err *e);
/* Its processes are gone on return, and its files once every handle is closed. */
must_check int sandbox_remove(struct sandbox *sandbox, struct err *e);
/* The same for a kept sandbox, even if its description cannot be read. */
must_check int sandbox_remove_by_id(const char *id, struct err *e);
/*
 * Like sandbox_remove(), but frees its disk and memory although handles are open. If it @has_moved
 * to another host, its jobs run on there, and the audit trail does not call them killed.
 */
must_check int sandbox_purge(struct sandbox *sandbox, bool has_moved, struct err *e);

/* Handles */

/* Fails with ERR_NOT_FOUND, or with ERR_CORRUPT if its description cannot be read. */
struct sandbox *sandbox_open(const char *id, struct err *e);
/* Takes a descriptor of a sandbox's folder, which may have come from another process. */
struct sandbox *sandbox_open_dir(int dir, struct err *e);
/* These two set the pointer to NULL, and do nothing if it is so already. */
void sandbox_close(struct sandbox **sandbox);
#define scoped_sandbox scoped(sandbox_close) struct sandbox
/* Also waits until a sandbox that has not been kept is gone, with its files. */
void sandbox_discard(struct sandbox **sandbox);

/* These results last as long as the handle. */
const char *sandbox_id(const struct sandbox *sandbox);
int sandbox_dir(const struct sandbox *sandbox);
/* A sandbox that has not been kept lives while any copy of this is open. It may be -1. */
int sandbox_lease(const struct sandbox *sandbox);
/* Its commands' defaults; or NULL. */
const char *sandbox_user(const struct sandbox *sandbox);
const char *sandbox_workdir(const struct sandbox *sandbox);
/* Its default variables, as a new object. */
json_t *sandbox_env(const struct sandbox *sandbox);
/* Whether its template has a start command. */
bool sandbox_has_services(const struct sandbox *sandbox);

struct vm_size sandbox_size(struct sandbox *sandbox);
struct sandbox_limits sandbox_limits(struct sandbox *sandbox);
/* Whether its saved memory has files that its disk lacks. */
bool sandbox_is_unsynced(struct sandbox *sandbox);
/* What it has written to its disk since it was last started or copied. */
uint64_t sandbox_written_bytes(struct sandbox *sandbox);
/* A kept sandbox needs no lease. Closing the lease saves a descriptor, but wakes the keeper. */
void sandbox_close_lease(struct sandbox *sandbox);
/* Adds a line of the caller's to the audit trail, if it can. Takes @details. */
void sandbox_audit(struct sandbox *sandbox, const char *event, json_t *details);

/* States */

/* Returns an enum sandbox_state as it is now, or -1. */
must_check int sandbox_state(struct sandbox *sandbox, struct err *e);
const char *sandbox_state_name(enum sandbox_state state);
/* Returns a descriptor that hangs up when a running sandbox no longer runs. */
int sandbox_watch(struct sandbox *sandbox, struct err *e);
/* Waits until a change of state is complete, even if the process that asked for it has died. */
must_check int sandbox_await_idle(struct sandbox *sandbox, struct err *e);
/* As `wick ls --json` gives it. */
json_t *sandbox_describe(struct sandbox *sandbox, struct err *e);
/* The same for each kept sandbox that has all these @labels, by id. A damaged one has "error". */
json_t *sandbox_list(char *const *labels, struct err *e);

/* Does nothing to a sandbox that is paused already. */
must_check int sandbox_pause(struct sandbox *sandbox, struct err *e);
/* Likewise. Returns 1, with the reason in @e, if the sandbox had to boot from its disk. */
must_check int sandbox_resume(struct sandbox *sandbox, struct err *e);
/* Ends a guest that cannot be paused. Its disk stays, as after a power loss. */
must_check int sandbox_stop(struct sandbox *sandbox, struct err *e);
/* A sandbox that does not run then boots at its resume, with any CPUs and memory in @size. */
must_check int sandbox_drop_memory(struct sandbox *sandbox, struct vm_size size, struct err *e);
/* The same, even if that loses files which the guest had not synced. */
must_check int sandbox_force_boot(struct sandbox *sandbox, struct err *e);
/* After a boot, runs its template's start command again, and waits until that is ready. */
must_check int sandbox_start_services(struct sandbox *sandbox, struct err *e);
/* Applies its limit on processes to the commands that it has inherited from its source. */
must_check int sandbox_limit_inherited_commands(struct sandbox *sandbox, struct err *e);

/* Moving a sandbox that does not run. The caller copies the regular files of its folder. */

/* From now on, a host that cannot load its memory fails, and does not boot from its disk. */
must_check int sandbox_require_memory(struct sandbox *sandbox, struct err *e);
/* Waits until its files are at rest. Any save, and any write to its disk, changes the result. */
uint64_t sandbox_fingerprint(struct sandbox *sandbox);
/* Whether a file of a sandbox's folder came with its image or template. */
bool sandbox_file_is_from_base(const char *name);
/* Keeps a folder that has such a copy, in place of any sandbox with this id. */
struct staging;
must_check int sandbox_import(struct staging *staging, const char *id, struct err *e);

/* The network. A change holds on return, or for a paused sandbox from its resume on. */

/* True if the owner completes the rules after each start. The guest's calls wait for that. */
#define NETWORK_IS_INCOMPLETE "incomplete"

/* Checks every part, and that the secrets are in our environment. */
must_check int network_spec_check(const struct network_spec *spec, struct err *e);
/* The same, and returns the "network" object that a sandbox would get. */
json_t *network_make(const struct network_spec *spec, struct err *e);
/* Whether a rule allows some port of all that @host, a pattern, names. */
bool network_covers(json_t *network, const char *host);
/* Returns a reference to its "network" object, which docs/formats.md describes. Never change it. */
json_t *sandbox_network(struct sandbox *sandbox);
/*
 * Sets the caps that @spec gives. If @unwanted is NULL, the rules of @spec replace the present
 * ones; otherwise they are added, and those in @unwanted are removed. @lost, unless it is NULL,
 * gets a list of the rules that are gone.
 */
must_check int sandbox_change_rules(struct sandbox *sandbox, const struct network_spec *spec,
				    char *const *unwanted, json_t **lost, struct err *e);
/* Sets each member of @changes, and the proxy's @headers (egress/secrets.h), which may be NULL. */
must_check int sandbox_change_network(struct sandbox *sandbox, json_t *changes, json_t *headers,
				      struct err *e);
/* Takes a snapshot's rules away. The calls of its forks wait until those are given new rules. */
must_check int sandbox_withhold_network(struct sandbox *snapshot, struct err *e);
/* Returns a socket to a port of the guest, which hangs up if nothing listens there. */
int sandbox_connect_port(struct sandbox *sandbox, uint16_t port, struct pollfd cancel,
			 struct err *e);
must_check int sandbox_publish(struct sandbox *sandbox, char *const *ports, struct err *e);
must_check int sandbox_unpublish(struct sandbox *sandbox, char *const *ports, struct err *e);
/* Denied calls and writes. The second prints a line for each since the first was called. */
uint64_t sandbox_denials_cursor(struct sandbox *sandbox);
void sandbox_print_denials(struct sandbox *sandbox, uint64_t cursor, int fd);

/* Returns the list of mounts that a sandbox would get, as sandbox_describe() gives it. */
json_t *mounts_spec_check(const struct sandbox_spec *spec, struct err *e);

/* Files. Both copies follow `docker cp`. @signal_fd is as in struct exec_io. */

must_check int sandbox_copy_in(struct sandbox *sandbox, const char *host_path,
			       const char *guest_path, int signal_fd, struct err *e);
/* Nothing is written until all has arrived and been checked. @withheld gets what is left out. */
struct changes;
must_check int sandbox_copy_out(struct sandbox *sandbox, const char *guest_path,
				const char *host_path, int signal_fd, struct changes *withheld,
				struct err *e);
