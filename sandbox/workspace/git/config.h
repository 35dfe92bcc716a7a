/* Reads Git's config files with Git itself, and writes a guest's without the credentials. */
#pragma once

#include "sandbox/workspace/git/command.h"

struct git_setting {
	const char *file;  /* that has it; or "" */
	const char *key;   /* as in "remote.Origin.url": only a subsection keeps its case */
	const char *value; /* NULL for a key that stands alone */
};

struct git_config {
	struct buffer text;
	size_t offset; /* of the next setting */
};

void git_config_free(struct git_config *config);
#define scoped_git_config scoped(git_config_free) struct git_config

/* These follow no include. The second reads the system's config, and that of this owner. */
must_check int git_config_read(struct git_config *config, const char *file, struct err *e);
must_check int git_config_read_global(struct git_config *config, const struct stat *owner,
				      struct err *e);
/* The same for a file's @text. Under root, Git works as this @owner. */
must_check int git_config_parse(struct git_config *config, const struct buffer *text,
				const struct stat *owner, struct err *e);
bool git_config_next(struct git_config *config, struct git_setting *setting);

/* Returns whether @file has a password or a token, or -1. */
must_check int git_config_has_credentials(const char *file, struct err *e);
/* The same for a file's @text. If it has any, @to gets all the rest. */
must_check int git_config_clean(const struct buffer *text, const struct stat *owner,
				struct buffer *to, struct err *e);
bool git_url_has_credentials(const char *url);
/*
 * Appends the config of a standalone repository in the guest, with the user's name and address,
 * and without credentials unless it @sends_all. Returns whether it has left any out, or -1.
 */
must_check int git_config_for_guest(const struct repository *repository, bool sends_all,
				    struct buffer *to, struct err *e);

/* Where Git looks for the user's file @name by default. The path may begin with "~/". */
char *git_config_user_path(const char *name);
/* The path of the user's own ignore patterns; or NULL. */
char *git_config_find_excludes(const struct repository *repository);
