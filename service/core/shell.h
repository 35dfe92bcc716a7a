/* Commands with a sandbox's settings, as E2B's clients expect them. */
#pragma once

#include "sandbox/exec/streams.h"
#include "sandbox/sandbox.h"
#include "service/util.h"

/* A list of texts that owns them, and ends with NULL. */
struct words {
	struct buffer pointers;
};

void words_add(struct words *words, const char *format, ...) printf_like(2, 3);
void words_add_array(struct words *words, json_t *strings);
/* As NAME=VALUE. */
void words_add_env(struct words *words, json_t *env);
char **words_list(struct words *words);
void words_free(struct words *words);
#define scoped_words scoped(words_free) struct words

struct job_request {
	char *const *argv;
	const char *user, *dir;	    /* NULL: the sandbox's */
	json_t *env[2];		    /* which add to the sandbox's; or NULL */
	struct agent_window window; /* zero: no terminal */
	struct agent_attachment tap;
	const char *note;
	bool has_input; /* which the caller then sends */
};

/* Starts a job, and waits for its pid. */
must_check int shell_start(struct talk *talk, const struct record *record,
			   const struct job_request *request, char *const *labels, struct err *e);

/* The arguments that run @script in a login shell, of Bash if there is one. */
#define SHELL_ARGUMENTS(script)                                                      \
	((char *[]){ "/bin/sh", "-c",                                                \
		     "[ -x /bin/bash ] && exec /bin/bash -l -c \"$0\"; eval \"$0\"", \
		     (char *)(script), NULL })

/* Applies the sandbox's limit on processes to the commands that it has inherited. */
must_check int shell_limit_processes(const struct record *record, struct err *e);
must_check int shell_warm_up(const struct record *record, struct err *e);
/* Runs the "start" command of the sandbox's settings, and waits until "ready" succeeds. */
must_check int shell_start_services(const struct record *record, struct err *e);
