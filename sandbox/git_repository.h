/* The repository of a workspace, and the host's own Git, which is made to run nothing else. */
#pragma once

#include "parcel/parcel.h"

#define GIT_GRAFTS_MAX 12

struct repository {
	char *own, *common; /* its folders, which differ only for a linked work tree */
	bool is_linked;
	struct stat owner;
	uint64_t size_max;		     /* of what Git may write to a file */
	uint64_t cpu_s_max;		     /* of all our children */
	struct graft grafts[GIT_GRAFTS_MAX]; /* make a linked one a repository of its own */
};

/* False also for one whose references are not files. */
bool repository_find(struct repository *repository, const char *work_tree, uint64_t size_max);
void repository_close(struct repository *repository);
#define scoped_repository scoped(repository_close) struct repository

struct git_call {
	const char *const *arguments;
	int input;	     /* a file, from its start; or -1 */
	const char *objects; /* a folder to use in place of the repository's; or NULL */
};

#define GIT(...) ((struct git_call){ (const char *const[]){ __VA_ARGS__, NULL }, -1 })

/* Returns a file with the output, at its start. Any status but 0 is a failure. */
int repository_run(const struct repository *repository, struct git_call call, struct err *e);
/* The same into a buffer, with a NUL after it. */
must_check int repository_read(const struct repository *repository, struct git_call call,
			       struct buffer *output, struct err *e);
/* The same for a call whose output is of no use. */
bool repository_try(const struct repository *repository, struct git_call call, struct err *e);
