/* POSIX ACLs that an archive gives as text, as `tar --acls` does, become ext4's attributes. */
#pragma once

#include <archive_entry.h>

#include "sandbox/importer/import.h"

/* Call it once @node has the entry's other attributes, among which an ACL takes precedence. */
must_check int acl_take(struct import *import, struct node *node, struct archive_entry *entry,
			struct err *e);

/* Gives the users and groups that ACLs name their ids, from the finished image. */
must_check int acl_resolve_names(struct import *import, struct err *e);
