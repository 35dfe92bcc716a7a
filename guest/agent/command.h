/* A command: its process, and its streams, which wait for a host when none is attached. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/command_exec.h"

struct command_output {
	struct command *command;
	struct watch pipe;
	struct stream_sender stream;
	size_t left_after_exit;
};

struct command {
	struct list in_all;
	uint64_t id;
	pid_t pid; /* 0 once it has exited */
	struct group *group;
	struct tap *tap; /* of one that stands for a job */
	bool is_job;
	bool is_upload;
	bool is_disowned; /* so no host will ever attach */
	size_t backlog;	  /* how much of each output a job keeps */
	struct agent_exited result;
	uint64_t signals_taken;
	int terminal; /* the process's end, or -1. Held so that closing it is no hang-up */

	struct watch input_pipe;
	struct stream_receiver input;
	struct command_output outputs[2];

	/* Whoever is attached, and how to tell it that there is something to send, or to go. */
	void *listener;
	void (*notify)(void *listener);
	void (*dismiss)(void *listener);
};

struct command *command_find(uint64_t id);
/* Without a @line it has no process. */
struct command *command_start(struct loop *loop, uint64_t id, const struct command_line *line,
			      struct err *e);
void command_signal(struct command *command, int signal);
void command_resize(struct command *command, struct agent_window window);
/* Frees all that one that has ended holds, but for its result and its unread output. */
void command_retire(struct command *command);
void command_release(struct command *command);

/* Moves input into the process, and waits for output if there is room. Call after any change. */
void command_update(struct command *command);

/* For a fork, whose commands' hosts stay with the original. */
void commands_disown(void);

/* Reaps every child that has ended, orphans included. */
void commands_reap(void);
