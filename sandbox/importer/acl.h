/* Converts POSIX ACLs in text form, as `tar --acls` writes them, to extended attributes. */
#pragma once

#include <archive_entry.h>

#include "sandbox/importer/import.h"

/* Call this after adding the entry's xattrs, since an ACL among those takes precedence. */
must_check int acl_convert(struct import *import, struct node *node, struct archive_entry *entry,
			   struct err *e);

/* Looks up the users and groups that ACLs name, in the finished image's /etc. */
must_check int acl_resolve_names(struct import *import, struct err *e);
