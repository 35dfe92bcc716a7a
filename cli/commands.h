/* The subcommands of `wick` itself. cli/service/ has those of wick-service. */
#pragma once

#include "cli/subcommand_options.h"

extern const struct subcommand run_command, doctor_command, df_command, prune_command;
extern const struct subcommand emulate_command;
extern const struct subcommand image_import_command, image_ls_command, image_rm_command;
extern const struct subcommand template_build_command, template_ls_command, template_rm_command;
extern const struct subcommand volume_create_command, volume_ls_command, volume_inspect_command;
extern const struct subcommand volume_rm_command;
extern const struct subcommand create_command, exec_subcommand, cp_command, ls_command;
extern const struct subcommand pause_command, resume_command, snapshot_command, fork_command;
extern const struct subcommand sync_command, diff_command, apply_command, undo_command;
extern const struct subcommand ps_command, logs_command, attach_command;
extern const struct subcommand rm_command, audit_command, allow_command, publish_command;
extern const struct subcommand audit_limit_command;
