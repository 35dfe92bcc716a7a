/* Reads AWS's shared "config" and "credentials" files. */
#pragma once

#include "service/util.h"

/* Returns each profile's settings, by its name. A missing file has none. */
json_t *aws_config_read(struct err *e);
/* The profile that AWS_PROFILE names, or "default". */
const char *aws_profile_name(void);
/* From the environment or the profile, or else us-east-1. The caller frees it. */
char *aws_region(void);
