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

/* In a new user namespace: keeps the caller's ids and groups, and so its access to /dev/kvm. */
must_check int namespaces_map_ids(const struct options *options, struct err *e);
/* Makes the working folder, which is a mount, the root, and detaches the old one. */
must_check int namespaces_pivot(const char *title, struct err *e);
