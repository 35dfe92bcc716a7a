/* Lists what has crossed between a sandbox and a folder. */
#pragma once

#include "sandbox/workspace/change_list.h"

/* On standard error, and in @report if that is not NULL. */
void changes_tell(const struct changes *changes, json_t *report, const char *dir);
