/* Runs a command's process, and buffers its streams while no host connection is attached. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "guest/agent/cgroup.h"

struct command_line {
	const char *dir, *user;
	char **argv, **env;
	bool wants_terminal, is_builtin, is_job;
	struct agent_window window;
	uint64_t process_max;
};

struct command_output {
	struct command *command;
	struct watch pipe;
	struct stream_sender stream;
	size_t left_after_exit;
};

struct command {
	struct list in_list;
	uint64_t id;
	pid_t pid; /* 0 once the process has exited */
	struct cgroup *cgroup;
	struct attachment *attachment; /* set if the command only stands for a job */
	bool is_job;
	bool is_upload;
	bool is_disowned; /* no host will ever attach again */
	size_t backlog;	  /* how much of each output a job keeps */
	struct agent_exited result;
	uint64_t signals_taken;
	int terminal; /* the pty's slave, or -1; held open to prevent a hang-up */

	struct watch input_pipe;
	struct stream_receiver input;
	struct command_output outputs[2];

	/* The attached session or job. notify() announces a change, and detach() disconnects it. */
	void *observer;
	void (*notify)(void *observer);
	void (*detach)(void *observer);
};

struct command *command_find(uint64_t id);
/* With a NULL @line the command has no process, as for an attachment. */
struct command *command_start(struct loop *loop, uint64_t id, const struct command_line *line,
			      struct err *e);
void command_signal(struct command *command, int signal);
void command_resize(struct command *command, struct agent_window window);
/* Frees what an ended command holds, except its result and its unread output. */
void command_retire(struct command *command);
void command_release(struct command *command);

/* Runs in the forked child. A job that cannot start writes a struct err to @error_pipe. */
_Noreturn void command_exec(const struct command_line *line, const int streams[AGENT_STREAMS],
			    int error_pipe);

/* Feeds the process, and polls its output if there is space. Call this after any change. */
void command_update(struct command *command);

/* For a forked sandbox: the commands' hosts stay with the original, so discard their output. */
void commands_disown(void);

/* Reaps every child that has ended, orphans included. */
void commands_reap(void);
