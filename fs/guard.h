/*
 * Applies the rules of proto/guard_rules.h to a live folder, one request at a time. A volume has no
 * guard. A check that fails has told the user why.
 */
#pragma once

#include "fs/host_files.h"

void guard_close(void);

/* What the guest may see. hidden_files.c has these. */

/* For the file @fd, which is at @path in @dir. */
bool guard_hides(struct node *dir, const char *path, int fd, const struct stat *st,
		 bool tells_user);
/* Whether a file at @path is shown as it is, whatever it holds. */
bool guard_shows_by_name(const struct mount *mount, const char *path);
/* For a name that no longer has a file. */
bool guard_hides_name(const struct mount *mount, const char *path, bool is_dir);
bool guard_excludes(const struct mount *mount, const char *path);
/* Fails if the guest cannot see the file that has this name. */
must_check int guard_check_existing(struct node *dir, const char *name);
/* For a file that the guest has put at @path. */
void guard_note_own(struct node *node, const char *path);
must_check int guard_check_read(struct node *node, int fd, const struct stat *st);
/* Returns @fd, or a borrowed copy without credentials, and the attributes of what it returns. */
must_check int guard_file_to_read(struct node *node, int fd, struct stat *st);
uint64_t guard_shown_size(struct node *node, int fd, const struct stat *st);
/* For the file @fd, which is to move. */
must_check int guard_check_stays_hidden(const struct mount *mount, const char *from, const char *to,
					int fd, const struct stat *st);
void guard_forget_verdicts(void);

/* What it may change */

must_check int guard_check_write(struct node *node, const struct stat *st);
must_check int guard_check_metadata(struct node *node, const struct stat *st);
/* @target is that of a symbolic link. */
must_check int guard_check_creation(const struct place *place, mode_t mode, const char *target);
must_check int guard_check_hard_link(struct node *node, int fd, const struct stat *st);
must_check int guard_check_removal(const struct place *place, const struct stat *st);
/* For a name that gets another file in the same step. */
must_check int guard_check_replacement(const struct place *place, const struct stat *st);
/* For the file @fd at @from, and all that is beneath it. */
must_check int guard_check_rename(const struct place *from, int fd, const struct stat *st,
				  const struct place *to);

/* Whether this is a repository's config, which only the keeper changes. */
bool guard_is_config(const struct place *place);
bool guard_is_config_path(const struct mount *mount, const char *path);
/* A @content of -1 removes it. */
must_check int guard_change_config(const struct place *place, int content);
