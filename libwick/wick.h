/*
 * libwick: sandboxes inside your own program. docs/library.md is its manual.
 *
 * Work is done in helper processes. A call that starts some returns a job at once; poll its
 * descriptor if you like, and end it with wick_wait() or wick_cancel(). A job that could not start
 * is NULL, with errno set, which wick_wait() accepts and reports. So the blocking form of any call
 * is wick_wait(wick_pause(sandbox), NULL, &error).
 *
 * Any number of threads may use a handle at once, but none while it is closed or waited for. Close
 * a struct wick after its pools and sandboxes. The library starts no thread, leaves no child,
 * handles no signal, and never prints or exits.
 *
 * Set each struct's first member to its sizeof, so that it can grow. NULL and 0 choose the default.
 * Lists end with NULL. Nothing that is passed in is needed once the call has returned.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct wick;
struct wick_sandbox;
struct wick_pool;
struct wick_job;

/* Filled in on failure, where it is not NULL. */
struct wick_error {
	int code; /* an errno, where one was the cause; or 0 */
	char message[1024];
};

struct wick_options {
	size_t size;
	const char *home;     /* the store; by default the one that `wick` uses */
	const char *programs; /* the folder of wick-keeper; by default where it was built for */
};

struct wick *wick_open(const struct wick_options *options, struct wick_error *error);
void wick_close(struct wick *wick);

/* Jobs */

enum wick_state { WICK_RUNNING, WICK_PAUSED, WICK_STOPPED, WICK_SNAPSHOT, WICK_REMOVED };

struct wick_result {
	size_t size;
	/* From a job that makes or finds one. It is yours to close. */
	struct wick_sandbox *sandbox;
	/* From wick_exec(): as in `wick exec --result`. */
	char reason[16];
	int exit_status;
	uint64_t duration_us, peak_memory_bytes;
	/* From wick_inspect(). */
	enum wick_state state;
	/* From wick_resume() and wick_fork(): the memory was lost, and it booted from its disk. */
	int has_booted;
	/* From wick_publish(). */
	int host_port;
	/* From wick_copy_out(): a line for each path that is held back, as many as fit. */
	char withheld[1024];
};

/* Is ready to read once wick_wait() would not block. */
int wick_job_fd(const struct wick_job *job);
/* Frees the job. Returns 0, or -1 if it failed. A command's own failure is a result. */
int wick_wait(struct wick_job *job, struct wick_result *result, struct wick_error *error);
/* Frees the job. A command is killed, and a new sandbox ends. Other work may go on. */
void wick_cancel(struct wick_job *job);

/* Images and templates */

/* The members are the options of `wick create`, which docs/sandboxes.md describes. */
struct wick_spec {
	size_t size;
	const char *name, *image, *template_name;
	uint32_t cpus, memory_mib, disk_mib;
	uint32_t max_processes, io_mib_per_s, iops, lifetime_s, audit_bytes;
	const char *const *env, *const *labels; /* KEY=VALUE */
	const char *user, *workdir;
	/* docs/network.md has these. A secret is read from the environment that wick_open() saw. */
	const char *const *allow, *const *secrets, *const *publish;
	uint64_t max_connections, net_bytes_per_s, max_traffic;
	const char *cpu_baseline; /* as for `wick run --cpu-baseline` */
	/* SOURCE:PATH[:ro], as for -v, and the patterns for those. docs/mounts.md has them. */
	const char *const *mounts, *const *excludes, *const *includes;
};

struct wick_recipe {
	size_t size;
	const char *const *setup;
	const char *start, *ready;
	uint32_t timeout_s;
};

struct wick_job *wick_import(struct wick *wick, const char *source, const char *name);
/* Takes the name, image, size, settings and network from @spec. @output_fd may be -1. */
struct wick_job *wick_build_template(struct wick *wick, const struct wick_spec *spec,
				     const struct wick_recipe *recipe, int output_fd);

/* Sandboxes */

/* A new sandbox ends when it is closed or its program ends, unless it has been kept. */
struct wick_job *wick_create(struct wick *wick, const struct wick_spec *spec);
/* The copy is such a new one. @name may be NULL. A snapshot never runs, and can be forked. */
struct wick_job *wick_fork(struct wick_sandbox *sandbox, const char *name);
struct wick_job *wick_snapshot(struct wick_sandbox *sandbox, const char *name);

/* Makes it last until it is removed. `wick` and wick_find() see it from then on. */
struct wick_job *wick_keep(struct wick_sandbox *sandbox);
struct wick_job *wick_find(struct wick *wick, const char *id);
struct wick_job *wick_inspect(struct wick_sandbox *sandbox);
struct wick_job *wick_pause(struct wick_sandbox *sandbox);
struct wick_job *wick_resume(struct wick_sandbox *sandbox);
struct wick_job *wick_remove(struct wick_sandbox *sandbox);

/* As `wick allow` and `wick publish`. @rules may be NULL. */
struct wick_job *wick_allow(struct wick_sandbox *sandbox, const char *const *rules);
struct wick_job *wick_publish(struct wick_sandbox *sandbox, const char *ports);
struct wick_job *wick_unpublish(struct wick_sandbox *sandbox, uint16_t host_port);

const char *wick_sandbox_id(const struct wick_sandbox *sandbox);
void wick_sandbox_close(struct wick_sandbox *sandbox);

/* Commands and files */

struct wick_command {
	size_t size;
	const char *const *arguments;
	const char *const *env, *const *labels; /* KEY=VALUE */
	const char *user, *workdir;
	uint64_t timeout_ms, max_output;
	int wants_terminal;
};

/*
 * @streams are standard input, output and error: files, pipes, sockets or terminals. One that is
 * -1, or all if it is NULL, is /dev/null. The job has its own copies until it ends.
 */
struct wick_job *wick_exec(struct wick_sandbox *sandbox, const struct wick_command *command,
			   const int streams[3]);
/* For a wick_exec() job. These return 0, or -1 with errno set. */
int wick_signal(struct wick_job *job, int signal);
int wick_resize(struct wick_job *job, uint16_t rows, uint16_t columns);

/* As `wick cp`. */
struct wick_job *wick_copy_in(struct wick_sandbox *sandbox, const char *host_path,
			      const char *guest_path);
struct wick_job *wick_copy_out(struct wick_sandbox *sandbox, const char *guest_path,
			       const char *host_path);

/* Warm pools */

#define WICK_POOL_SIZE_MAX 256

/* Keeps @size sandboxes running. They have no name, lifetime or published port. */
struct wick_pool *wick_pool_open(struct wick *wick, const struct wick_spec *spec, unsigned size,
				 struct wick_error *error);
/* Is ready to read while a claim would not block. */
int wick_pool_fd(const struct wick_pool *pool);
/*
 * Takes a sandbox that has never been used, and has another made. Waits up to @timeout_ms, or for
 * ever if that is -1, and then fails with ETIMEDOUT. If one could not be made, this says why.
 */
struct wick_sandbox *wick_pool_claim(struct wick_pool *pool, int timeout_ms,
				     struct wick_error *error);
/* Ends the sandboxes that have not been claimed. */
void wick_pool_close(struct wick_pool *pool);

#ifdef __cplusplus
}
#endif
