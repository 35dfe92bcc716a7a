/* The jail's namespaces, and its root folder. */
#pragma once

#include "jailer/jail.h"

/*
 * What comes before the fork: --netns, the user namespace, and the PID namespace that the next
 * child will begin. The caller still sees the host's files, with the same rights to them.
 */
must_check int namespaces_prepare(const struct options *options, struct err *e);

/* Makes the other namespaces, and leaves the caller with no mount but those in the jail. */
must_check int namespaces_enter(const struct jail *jail, const struct options *options,
				struct err *e);
