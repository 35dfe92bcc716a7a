#include "sandbox/importer/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "base/fd.h"

#define ACCOUNTS_MAX (16 * MiB) /* of /etc/passwd or /etc/group */

/* An ACL entry whose name has yet to be resolved to an id. */
struct named_entry {
	struct named_entry *next;
	uint8_t *id;
	char *name;
	bool is_group;
};

/* In the order that Linux wants them. */
static const struct {
	int in_archive;
	uint16_t in_linux;
} tags[] = {
	{ ARCHIVE_ENTRY_ACL_USER_OBJ, ACL_USER_OBJ },	{ ARCHIVE_ENTRY_ACL_USER, ACL_USER },
	{ ARCHIVE_ENTRY_ACL_GROUP_OBJ, ACL_GROUP_OBJ }, { ARCHIVE_ENTRY_ACL_GROUP, ACL_GROUP },
	{ ARCHIVE_ENTRY_ACL_MASK, ACL_MASK },		{ ARCHIVE_ENTRY_ACL_OTHER, ACL_OTHER },
};

static bool has_attribute(const struct node *node, const char *name)
{
	for (const struct attribute *at = node->attributes; at; at = at->next) {
		if (strcmp(at->name, name) == 0)
			return true;
	}
	return false;
}

static int append_entry(struct import *import, struct attribute *acl,
			struct posix_acl_xattr_entry entry, const char *name, struct err *e)
{
	uint8_t *slot = acl->value + acl->len;

	memcpy(slot, &entry, sizeof(entry));
	acl->len += sizeof(entry);
	if ((entry.e_tag != ACL_USER && entry.e_tag != ACL_GROUP) ||
	    entry.e_id != (uint32_t)ACL_UNDEFINED_ID)
		return 0;

	struct named_entry *named = xzalloc(sizeof(*named));
	*named = (struct named_entry){ .next = acl->named_entries,
				       .id = slot + offsetof(typeof(entry), e_id),
				       .name = xstrdup(name ?: ""),
				       .is_group = entry.e_tag == ACL_GROUP };
	acl->named_entries = named;
	import->has_named_acl_entries = true;
	return tree_charge(&import->tree, sizeof(*named) + strlen(named->name), e);
}

static int convert_acl(struct import *import, struct node *node, struct archive_entry *entry,
		       int type, const char *attribute_name, struct err *e)
{
	const struct posix_acl_xattr_header header = { .a_version = POSIX_ACL_XATTR_VERSION };
	const size_t count = archive_entry_acl_reset(entry, type);
	int found_type, permissions, tag, id;
	const char *name;

	if (!count || has_attribute(node, attribute_name))
		return 0;

	const size_t size = sizeof(header) + count * sizeof(struct posix_acl_xattr_entry);
	struct attribute *acl = tree_add_attribute(&import->tree, node, attribute_name, size, e);
	if (!acl)
		return -1;
	memcpy(acl->value, &header, sizeof(header));
	acl->len = sizeof(header);
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
		archive_entry_acl_reset(entry, type);
		while (acl->len < size &&
		       archive_entry_acl_next(entry, type, &found_type, &permissions, &tag, &id,
					      &name) == 0) {
			const struct posix_acl_xattr_entry converted = { .e_tag = tags[i].in_linux,
									 .e_perm = permissions,
									 .e_id = id };

			if (tag == tags[i].in_archive &&
			    append_entry(import, acl, converted, name, e) < 0)
				return -1;
		}
	}
	return 0;
}

/* With an ACL, the mode's group bits hold the mask. libarchive puts the group's rights there. */
static void put_mask_in_mode(struct node *node, struct archive_entry *entry)
{
	int type = ARCHIVE_ENTRY_ACL_TYPE_ACCESS, found_type, permissions, tag, id;
	const char *name;

	archive_entry_acl_reset(entry, type);
	while (archive_entry_acl_next(entry, type, &found_type, &permissions, &tag, &id, &name) ==
	       0) {
		if (tag == ARCHIVE_ENTRY_ACL_MASK)
			node->mode = (node->mode & ~S_IRWXG) | (permissions << 3 & S_IRWXG);
	}
}

int acl_convert(struct import *import, struct node *node, struct archive_entry *entry,
		struct err *e)
{
	put_mask_in_mode(node, entry);
	if (convert_acl(import, node, entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS,
			"system.posix_acl_access", e) < 0)
		return -1;
	return convert_acl(import, node, entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT,
			   "system.posix_acl_default", e);
}

/* Returns a map from names to ids, from a file whose lines begin with NAME:PASSWORD:ID. */
static json_t *read_accounts(struct import *import, const char *path)
{
	const struct node *file = tree_follow(&import->tree, path);
	const size_t size = file && S_ISREG(file->mode) ? min_u64(file->size, ACCOUNTS_MAX) : 0;
	scoped_heap char *text = xzalloc(size + 1);
	json_t *ids = json_object();
	uint64_t number;

	if (size && pread_all(import->spool, text, size, (off_t)file->spool_offset) < 0)
		return ids;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *name = strsep(&line, ":");
		const char *id = strsep(&line, ":") ? strsep(&line, ":") : NULL;

		if (id && parse_u64(id, strlen(id), UINT32_MAX - 1, &number) &&
		    !json_object_get(ids, name))
			json_object_set_new_nocheck(ids, name, json_integer((json_int_t)number));
	}
	return ids;
}

static int resolve_acl(struct attribute *acl, json_t *users, json_t *groups, struct err *e)
{
	while (acl->named_entries) {
		scoped_heap struct named_entry *entry = acl->named_entries;
		scoped_heap char *name = entry->name;
		json_t *found = json_object_get(entry->is_group ? groups : users, name);
		const uint32_t id = json_integer_value(found);

		acl->named_entries = entry->next;
		if (!found)
			return fail(e,
				    "an ACL names '%.200s', which its %s lacks; pack it with tar's "
				    "--xattrs in place of --acls",
				    name, entry->is_group ? "/etc/group" : "/etc/passwd");
		memcpy(entry->id, &id, sizeof(id));
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): the tree's depth is limited */
static int resolve_subtree(struct node *node, json_t *users, json_t *groups, struct err *e)
{
	for (struct attribute *at = node->attributes; at; at = at->next) {
		if (resolve_acl(at, users, groups, e) < 0)
			return -1;
	}
	list_for_each(struct tree_entry, entry, &node->entries, in_dir) {
		if (resolve_subtree(entry->node, users, groups, e) < 0)
			return -1;
	}
	return 0;
}

int acl_resolve_names(struct import *import, struct err *e)
{
	if (!import->has_named_acl_entries)
		return 0;

	json_auto_t *users = read_accounts(import, "/etc/passwd");
	json_auto_t *groups = read_accounts(import, "/etc/group");
	return resolve_subtree(import->tree.root, users, groups, e);
}
