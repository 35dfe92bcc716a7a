/* Says why the process ended, with the console's last lines, as one JSON object. */
#pragma once

#include "vmm/vmm.h"

/* The report goes to this file, and also to the log unless the console shares the log's file. */
must_check int exit_report_open(const char *path, struct err *e);

/* Takes no lock and allocates nothing, so a signal handler may call it. */
void exit_report_write(const char *reason, int exit_code, const struct vmm *vmm);
