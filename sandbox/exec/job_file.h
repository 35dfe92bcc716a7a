/*
 * A job whose end is not yet in the audit trail has a file in its sandbox's folder. Whoever holds
 * the file's lock records the end and removes the file, so the end is recorded once. The client
 * that starts the job holds it first, and leaves it to the keeper if it goes before the job does.
 *
 * A job is known by the id of the command that started it.
 */
#pragma once

#include "proto/agent.h"
#include "sandbox/store/record.h"

#define JOB_FILE_PREFIX "job."

/* The reasons for jobs_record_killed(). */
#define JOB_REMOVED "removed"
#define JOB_STOPPED "stopped"

/* Returns the file, locked. @labels are the command's own. */
int job_file_create(const struct record *record, uint64_t id, json_t *labels, struct err *e);
/* For the holder of its lock, or for a job whose end cannot be learnt. */
void job_file_remove(const struct record *record, uint64_t id);

/* Appends the uint64_t id of each job that nobody holds. Returns how many others there are. */
size_t job_files_list(const struct record *record, struct buffer *ids);
/* For a fork or snapshot, in which the jobs run on. */
must_check int job_files_copy(const struct record *record, int dir, struct err *e);
/* For a sandbox that has moved to another host, whose trail will have the ends. */
void job_files_remove_all(const struct record *record);

/* Returns false if the trail did not take the end, which can then be recorded again. */
bool job_record_end(const struct record *record, const struct agent_job_end *end);
/* For the jobs that nobody holds, when they have ended with their sandbox. */
void jobs_record_killed(const struct record *record, const char *reason);
