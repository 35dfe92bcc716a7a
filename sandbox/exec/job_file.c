#include "sandbox/exec/job_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/result.h"

#define JOB_FILE_VERSION 1
#define JOB_FILE_MAX MiB
#define ID_DIGITS 16
/* An honest agent runs far fewer, and reports each end. */
#define JOB_FILES_MAX (4 * AGENT_COMMANDS_MAX)

static char *file_name(uint64_t id)
{
	return xasprintf(JOB_FILE_PREFIX "%016" PRIx64, id);
}

/* Returns 0 after the last. */
static uint64_t next_id(DIR *listing)
{
	const size_t prefix_len = strlen(JOB_FILE_PREFIX);

	for (const char *name; (name = listing_next(listing));) {
		if (strlen(name) == prefix_len + ID_DIGITS &&
		    strncmp(name, JOB_FILE_PREFIX, prefix_len) == 0)
			return strtoull(name + prefix_len, NULL, 16);
	}
	return 0;
}

/* The file gets its name only once it is locked and whole. */
static int create_file(int dir, uint64_t id, json_t *content, struct err *e)
{
	scoped_heap char *name = file_name(id), *part = xasprintf("%s.part", name);
	scoped_heap char *text = json_dumps(content, JSON_COMPACT);
	scoped_fd fd = openat(dir, part, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd >= 0 && flock(fd, LOCK_EX) == 0 && write_all(fd, text, strlen(text)) == 0 &&
	    renameat(dir, part, dir, name) == 0)
		return fd_take(&fd);
	(void)fail_errno(e, "write %s to the store", name);
	unlinkat(dir, part, 0);
	return -1;
}

int job_file_create(const struct record *record, uint64_t id, json_t *labels, struct err *e)
{
	json_auto_t *content = json_pack("{si sO}", "version", JOB_FILE_VERSION, "labels", labels);
	scoped_listing *listing = listing_open(record->dir, ".");
	size_t count = 0;

	while (next_id(listing))
		count++;
	if (count >= JOB_FILES_MAX)
		return fail(e,
			    "start another job: the sandbox has not told how %d others ended; boot "
			    "it again",
			    JOB_FILES_MAX);
	return create_file(record->dir, id, content, e);
}

void job_file_remove(const struct record *record, uint64_t id)
{
	scoped_heap char *name = file_name(id);

	unlinkat(record->dir, name, 0);
}

static int open_file(const struct record *record, uint64_t id)
{
	scoped_heap char *name = file_name(id);

	return openat(record->dir, name, O_RDWR | O_CLOEXEC);
}

/* Returns -1 if another process holds the file, or has removed it. */
static int try_lock(const struct record *record, uint64_t id)
{
	scoped_fd fd = open_file(record, id);
	struct stat st;

	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &st) < 0 || !st.st_nlink)
		return -1;
	return fd_take(&fd);
}

/* A power loss may have emptied the file, which costs only the labels. */
static json_t *read_content(int fd)
{
	scoped_buffer text = { 0 };

	if (file_read(fd, JOB_FILE_MAX, &text) < 0)
		return json_object();
	return json_loadb((char *)text.bytes, text.len, 0, NULL) ?: json_object();
}

size_t job_files_list(const struct record *record, struct buffer *ids)
{
	scoped_listing *listing = listing_open(record->dir, ".");
	size_t held = 0;

	for (uint64_t id; (id = next_id(listing));) {
		scoped_fd fd = try_lock(record, id);

		if (fd >= 0)
			buffer_append(ids, &id, sizeof(id));
		else
			held++;
	}
	return held;
}

/* A hard link would share its lock with the original. */
int job_files_copy(const struct record *record, int dir, struct err *e)
{
	scoped_listing *listing = listing_open(record->dir, ".");

	for (uint64_t id; (id = next_id(listing));) {
		scoped_fd original = open_file(record, id);

		if (original < 0 && errno == ENOENT)
			continue;
		if (original < 0)
			return fail_errno(e, "open a job's file in the store");

		json_auto_t *content = read_content(original);
		json_object_set(content, "inherited", json_true());

		scoped_fd copy = create_file(dir, id, content, e);
		if (copy < 0)
			return -1;
	}
	return 0;
}

void job_files_remove_all(const struct record *record)
{
	scoped_listing *listing = listing_open(record->dir, ".");

	for (uint64_t id; (id = next_id(listing));)
		job_file_remove(record, id);
}

/* Takes @details. */
static int write_event(const struct record *record, uint64_t id, json_t *content, const char *event,
		       json_t *details)
{
	json_auto_t *labels = json_copy(json_object_get(record->json, "labels")) ?: json_object();
	struct err ignored;

	json_object_update(labels, json_object_get(content, "labels"));
	return audit_write(record, event, audit_command_details(id, labels, details), &ignored);
}

static int write_end(const struct record *record, json_t *content, const struct agent_job_end *end)
{
	const struct exec_result result = exec_result_of_job(end);
	json_t *limit = exec_result_limit(&result);

	if (limit && write_event(record, end->id, content, "limit", limit) < 0)
		return -1;

	json_t *details = exec_result_json(&result, NULL);
	json_object_set_new(details, "job", json_integer(end->pid));
	return write_event(record, end->id, content, "exit", details);
}

static int write_unknown_end(const struct record *record, json_t *content, uint64_t id)
{
	struct err e;

	/* The source started the job just after its memory had been saved for this copy. */
	if (flag_at(content, "inherited", false))
		return 0;
	(void)fail(&e, "the sandbox has no such process; it may never have started");
	return write_event(record, id, content, "exit", exec_result_json(NULL, &e));
}

bool job_record_end(const struct record *record, const struct agent_job_end *end)
{
	scoped_fd fd = try_lock(record, end->id);

	if (fd < 0)
		return true;

	json_auto_t *content = read_content(fd);
	const int result = end->pid ? write_end(record, content, end) :
				      write_unknown_end(record, content, end->id);
	if (result < 0)
		return false;
	job_file_remove(record, end->id);
	return true;
}

void jobs_record_killed(const struct record *record, const char *reason)
{
	if (record->state == RECORD_SNAPSHOT) /* in which nothing ever ran */
		return;

	scoped_listing *listing = listing_open(record->dir, ".");
	for (uint64_t id; (id = next_id(listing));) {
		scoped_fd fd = try_lock(record, id);

		if (fd < 0)
			continue;

		json_auto_t *content = read_content(fd);
		json_t *details = json_pack("{ss si}", "reason", reason, "exit_status",
					    128 + SIGKILL);
		if (write_event(record, id, content, "exit", details) == 0)
			job_file_remove(record, id);
	}
}
