/* Runs the host's own Git, which is made to run nothing else. */
#pragma once

#include "sandbox/workspace/blobs.h"

#define GIT_DIR ".git"
#define GIT_HEAD "HEAD"
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

struct repository;

struct git_call {
	const char *const *argv;
	const struct buffer *input;  /* or NULL */
	int input_file;		     /* read from its start, in place of that; or 0 */
	const char *objects, *index; /* in place of the repository's; or NULL */
	bool has_users_settings;     /* for a call that only asks */
	bool may_say_no;	     /* with the status 1 */
};

#define GIT(...) ((struct git_call){ (const char *const[]){ __VA_ARGS__, NULL } })

/*
 * Returns a file with the output, at its start. @repository may be NULL. Fails with ENOENT if Git
 * is not installed.
 */
int git_run(const struct repository *repository, struct git_call call, struct err *e);
/* The same into a buffer, with a NUL after it. */
must_check int git_read(const struct repository *repository, struct git_call call,
			struct buffer *output, struct err *e);
/* The same for a call whose output is of no use. */
bool git_try(const struct repository *repository, struct git_call call, struct err *e);
/* The sorted hashes of the paths in the output, which each end with a NUL. */
must_check int git_hash_paths(const struct repository *repository, struct git_call call,
			      struct buffer *hashes, struct err *e);
/* The first line of the output; or NULL. */
char *git_read_line(const struct repository *repository, struct git_call call);

/* Where the first GIT_DIR among the names of @path ends; or NULL. */
const char *git_dir_end(const char *path);

/* Git has limited CPU time from now until the next such call. */
void git_begin_job(void);

struct git_object {
	enum archive_type type; /* a file, a folder, or ABSENT */
	struct blob blob;
};

/*
 * Reads the object that each line of @names names. Returns a list with one for each, whose file
 * @owner then has; or NULL.
 */
struct git_object *git_read_objects(const struct repository *repository, const struct buffer *names,
				    struct blobs *owner, struct err *e);
/* The same for the @paths of @commit, which may be NULL. */
struct git_object *git_read_paths(const struct repository *repository, const char *commit,
				  const struct index *paths, struct blobs *owner, struct err *e);
/* Adds the line for @path in @tree, which is a commit, or ":0" for the index. */
void git_name_path(struct buffer *names, const char *tree, const char *path);

/* Merges the changes from @base to @theirs into @ours. Returns a file, or -1 if they clash. */
int git_merge_lines(struct blob ours, struct blob base, struct blob theirs);
