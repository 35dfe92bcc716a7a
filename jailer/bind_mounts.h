/* Puts a host's folders into a jail's root. */
#pragma once

#include "jailer/minimal_jail.h"

/* Copies each folder's mounts into @trees, which has room for one more: the caller's descriptors.
 */
must_check int bind_mounts_open(const struct jail_folders *folders, int *trees, struct err *e);
/* Closes the trees. */
must_check int bind_mounts_attach(const struct jail_folders *folders, int *trees, int root,
				  struct err *e);
