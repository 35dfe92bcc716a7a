/* Git's settings, as Git itself reads them. */
#pragma once

#include "sandbox/workspace/git/command.h"

struct git_setting {
	const char *file;  /* that has it */
	const char *key;   /* as in "remote.Origin.url": only a subsection keeps its case */
	const char *value; /* NULL for a key that stands alone */
};

struct settings {
	struct buffer text;
	size_t taken;
};

void settings_free(struct settings *settings);
#define scoped_settings scoped(settings_free) struct settings

/*
 * Reads @file, or for NULL the user's and the system's, and follows no include. Git works as the
 * owner of @repository, which may be NULL.
 */
must_check int settings_read(struct settings *settings, const struct repository *repository,
			     const char *file, struct err *e);
bool settings_next(struct settings *settings, struct git_setting *setting);

/* Returns whether @file has a password or a token, or -1. */
must_check int settings_have_credentials(const char *file, struct err *e);
/*
 * Appends the settings for a repository that stands by itself in the guest, with the user's name
 * and address, and without credentials unless @sends_all. Returns whether it left any out, or -1.
 */
must_check int settings_for_guest(const struct repository *repository, bool sends_all,
				  struct buffer *to, struct err *e);

/* Where Git looks for the user's file @name by default. It may begin with "~/". */
char *settings_users_path(const char *name);
/* The path of the user's own patterns of what to ignore; or NULL. */
char *settings_find_excludes(const struct repository *repository);

/* Whether @text matches one of the shell patterns in @patterns, which end with NULL. */
bool matches_any(const char *text, const char *const *patterns, int flags);
#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, NULL })
