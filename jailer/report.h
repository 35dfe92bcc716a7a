/* Messages on standard error. They can quote names from a jail, and so are sanitized. */
#pragma once

#include "base/err.h"

void report_error(struct err *e);
void report_warning(struct err *e);
