/*
 * Puts the end of each job that has no client into the audit trail. The watch is connected to the
 * agent only while there is such a job, and takes one answer for each.
 */
#pragma once

#include "base/timer.h"
#include "sandbox/exec/agent_connection.h"
#include "sandbox/store/record.h"

struct job_watch {
	/* The caller sets these, and leaves the rest zero. */
	const struct record *record;
	struct loop *loop;

	bool is_open;
	struct buffer awaited; /* uint64_t ids */
	size_t asked;	       /* how many of them the present connection knows */
	struct agent_connection agent;
	struct watch socket;
	struct timer timer;
	uint64_t next_dial, backoff_ns;
};

/* Begins to watch the jobs that their clients have left. Never waits. */
void job_watch_update(struct job_watch *watch);
/* Records the ends so far, before the guest stops or is copied. Waits for a second at most. */
void job_watch_flush(struct job_watch *watch);
