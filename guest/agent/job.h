/*
 * A job is a detached process: it keeps running when its client disconnects, and through a fork of
 * the sandbox. A client reaches it through an attachment, which is a command without a process. A
 * slow reader holds a job up only if the job keeps no backlog.
 */
#pragma once

#include "guest/agent/command.h"

/* Starts a job too, if @line has an argv. If attaching fails, the command has ended already. */
struct command *attachment_start(struct loop *loop, uint64_t id, const struct command_line *line,
				 const struct agent_attachment *request, const char *note,
				 struct err *e);
void attachment_update(struct attachment *attachment);
void attachment_release(struct attachment *attachment);
const struct agent_job_info *attachment_job_info(const struct attachment *attachment);
/* Returns how the job ended, if the attachment has followed it to its end; or NULL. */
const struct agent_job_end *attachment_job_end(const struct attachment *attachment);

/* Returns the job's command for an attachment, and any other @command itself. */
struct command *command_target(struct command *command);

typedef void job_end_fn(void *waiter, const struct agent_job_end *end);
/*
 * Returns true, with @end, if the job has ended or is unknown. Otherwise @on_end is called later,
 * unless another waiter replaces @waiter first.
 */
bool job_await(uint64_t id, void *waiter, job_end_fn *on_end, struct agent_job_end *end);
void jobs_forget_waiter(const void *waiter);
