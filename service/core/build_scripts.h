/* The shell's part in a build. These need only sh, and for a copy tar and gzip. */
#pragma once

#include "service/util.h"

/* NAME [sudo] */
extern const char script_add_user[];
/* PATH OWNER */
extern const char script_make_dir[];
/* SOURCE DESTINATION OWNER MODE: reads an archive of SOURCE, and copies it as Docker would. */
extern const char script_copy[];

/* A command for /bin/sh that runs @script as a RUN step would. */
char *script_in_login_shell(const char *script);
/* Fills in $NAME and ${NAME} from the "env" of @settings. */
char *env_expand(const char *text, json_t *settings);
