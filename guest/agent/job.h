/*
 * A job is a command that belongs to no host: it lives through forks, and waits for a reader only
 * if it has one and keeps no backlog. A host reaches it through a tap, which is a command without a
 * process.
 */
#pragma once

#include "guest/agent/command.h"

/* Starts a job too, if @line has arguments. A tap that cannot work has ended already. */
struct command *tap_start(struct loop *loop, uint64_t id, const struct command_line *line,
			  const struct agent_attachment *how, const char *note, struct err *e);
void tap_update(struct tap *tap);
void tap_release(struct tap *tap);
/* The job's command; or NULL for a NULL tap. */
struct command *tap_target(const struct tap *tap);
struct agent_job_info tap_describe(const struct tap *tap);

/* Returns the end of a job that the tap has followed to there; or NULL. */
const struct agent_job_end *tap_job_end(const struct tap *tap);

typedef void job_end_fn(void *waiter, const struct agent_job_end *end);
/*
 * Returns true with the @end of a job that has ended or is unknown. For one that runs, @tell is
 * called later, unless another waiter has taken this one's place.
 */
bool job_await(uint64_t id, void *waiter, job_end_fn *tell, struct agent_job_end *end);
void jobs_forget_waiter(const void *waiter);

/* For BUILTIN_JOBS, whose process has a copy of the agent's memory. */
must_check int jobs_list(struct err *e);
size_t jobs_running(void);
