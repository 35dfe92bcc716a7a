/* Built-ins are the commands that the agent implements itself. proto/agent.h specifies them. */
#pragma once

#include "guest/agent/user.h"
#include "proto/agent.h"

/* Runs in a child of the agent. @argv follows the built-in's name, and has the right length. */
typedef int builtin_fn(char **argv, const struct user *user, struct err *e);

builtin_fn files_stat, files_list, files_make_dir, files_move, files_remove, files_read,
	files_write;
builtin_fn watcher_stream, watcher_start, watcher_take, watcher_stop;
builtin_fn workspace_open, workspace_mount, workspace_sync, workspace_close, workspace_update;
builtin_fn overlay_add_to_lower, overlay_erase_from_lower;
builtin_fn trust_store_install, jobs_list, stats_read, timers_check;

/* Runs the built-in that argv[0] names. */
must_check int builtin_do(char **argv, const struct user *user, struct err *e);

/* These write to standard output: plain bytes, or an AGENT_RECORD. */
must_check int builtin_reply(const void *bytes, size_t len, struct err *e);
must_check int builtin_reply_record(const void *fixed, size_t len, const void *strings,
				    size_t strings_len, struct err *e);
