/* Implements --clean-up, which removes a jail whose monitor has ended. */
#pragma once

#include "jailer/options.h"

/*
 * Removes a jail's folder and cgroups, if it has any. It changes nothing while a process lives in
 * the jail or something is mounted there.
 */
must_check int clean_up(const struct options *options, struct err *e);
