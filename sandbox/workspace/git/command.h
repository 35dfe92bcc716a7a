/* Runs the host's own Git, with limits, and so that Git runs no other program. */
#pragma once

#include <jansson.h>

#include "sandbox/workspace/blobs.h"
#include "sandbox/workspace/git/repository.h"

#define GIT_COMMITTER "wick@localhost"

struct git_call {
	const char *const *argv;
	const struct buffer *input;  /* or NULL */
	int input_file;		     /* read from its start, in place of the input; or 0 */
	const char *objects, *index; /* in place of the repository's; or NULL */
	bool uses_user_config;	     /* only for a call that changes nothing */
	bool allows_status_1;	     /* with which many commands say "no" */
};

#define GIT(...) ((struct git_call){ .argv = (const char *const[]){ __VA_ARGS__, NULL } })

/*
 * Returns a file with the output, at its start. @repository may be NULL. Fails with ENOENT if Git
 * is not installed.
 */
int git_run(const struct repository *repository, struct git_call call, struct err *e);
/* The same into a buffer, with a NUL after it. */
must_check int git_read(const struct repository *repository, struct git_call call,
			struct buffer *output, struct err *e);
/* The same for a call whose output is of no use. */
must_check int git_do(const struct repository *repository, struct git_call call, struct err *e);
/* Gets the sorted hashes of the paths in the output, which each end with a NUL. */
must_check int git_hash_paths(const struct repository *repository, struct git_call call,
			      struct buffer *hashes, struct err *e);
/* The first line of the output; or NULL. */
char *git_read_line(const struct repository *repository, struct git_call call);

/* Those of our variables by which Git finds the user's config, as an object. */
json_t *git_user_variables(void);
/* Puts them in the environment of a process that has only one thread. */
void git_set_user_variables(json_t *variables);
/* From now on, each of the calling thread's runs of Git fails with ETIMEDOUT after this long. */
void git_set_timeout(unsigned seconds);

/* The calling thread's runs of Git share one limit on CPU time, until its next such call. */
void git_reset_cpu_budget(void);

/* Merges the changes from @base to @theirs into @ours. Returns a file, or -1 on a conflict. */
int git_merge_lines(struct blob ours, struct blob base, struct blob theirs);
