#include "guest/agent/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "proto/agent.h"

static bool parse_id(const char *text, uint32_t *id)
{
	uint64_t number;

	if (!parse_u64(text, strlen(text), UINT32_MAX - 1, &number))
		return false;
	*id = number;
	return true;
}

static const struct passwd *find_account(const char *name, const uid_t *uid)
{
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *entry = NULL;

	while (file && (entry = fgetpwent(file)) &&
	       (uid ? entry->pw_uid != *uid : strcmp(entry->pw_name, name) != 0))
		continue;
	if (file)
		(void)fclose(file);
	return entry;
}

/* Sets the gid to that of the group @name, or else adds the groups that list @member. */
static bool scan_groups(struct user *user, const char *name, const char *member)
{
	FILE *file = fopen("/etc/group", "re");
	bool is_found = false;

	for (const struct group *entry; file && !is_found && (entry = fgetgrent(file));) {
		is_found = name && strcmp(entry->gr_name, name) == 0;
		if (is_found)
			user->gid = entry->gr_gid;
		for (char **listed = entry->gr_mem; member && *listed; listed++) {
			if (strcmp(*listed, member) == 0 && user->group_count < USER_GROUPS_MAX)
				user->groups[user->group_count++] = entry->gr_gid;
		}
	}
	if (file)
		(void)fclose(file);
	return is_found;
}

int user_find(struct user *user, const char *text, struct err *e)
{
	char *group = xstrdup(text);
	const char *name = strsep(&group, ":");

	*user = (struct user){ .home = "/" };

	const bool is_number = !*name || parse_id(name, &user->uid);
	const struct passwd *account = find_account(name, is_number ? &user->uid : NULL);
	if (!account && !is_number) {
		(void)fail(e, "user '%s' is not in the image's /etc/passwd; give a number", name);
		e->errnum = AGENT_NO_SUCH_USER;
		return -1;
	}
	if (account) {
		user->uid = account->pw_uid;
		user->gid = account->pw_gid;
		user->home = *account->pw_dir ? xstrdup(account->pw_dir) : user->home;
	}
	if (!group || !*group) {
		if (account)
			scan_groups(user, NULL, account->pw_name);
	} else if (!parse_id(group, &user->gid) && !scan_groups(user, group, NULL)) {
		return fail(e, "group '%s' is not in the image's /etc/group; give a number", group);
	}
	return 0;
}

/* Caches the last lookup, since most files of a listing have the same owner. */
struct name_cache {
	uint32_t id;
	char *text;
};

static const char *cache_name(struct name_cache *last, uint32_t id, const char *name)
{
	free(last->text);
	*last = (struct name_cache){ .id = id, .text = name ? xstrdup(name) : xasprintf("%u", id) };
	return last->text;
}

const char *user_name(uid_t uid)
{
	static struct name_cache last;

	if (last.text && last.id == uid)
		return last.text;

	const struct passwd *account = find_account(NULL, &uid);
	return cache_name(&last, uid, account ? account->pw_name : NULL);
}

const char *user_group_name(gid_t gid)
{
	static struct name_cache last;
	const struct group *entry = NULL;

	if (last.text && last.id == gid)
		return last.text;

	FILE *file = fopen("/etc/group", "re");
	while (file && (entry = fgetgrent(file)) && entry->gr_gid != gid)
		continue;
	if (file)
		(void)fclose(file);
	return cache_name(&last, gid, entry ? entry->gr_name : NULL);
}

char *user_resolve_path(const char *path, const struct user *user)
{
	const bool names_home = *path == '~' && (!path[1] || path[1] == '/');
	scoped_heap char *whole = xasprintf("%s/%s", *path == '/' ? "" : user->home,
					    path + names_home);
	char *clean = xzalloc(strlen(whole) + sizeof("/")), *end = clean, *rest = whole;

	for (const char *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0)
			end = memrchr(clean, '/', end - clean) ?: clean;
		else if (*name && strcmp(name, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), name);
	}
	if (end == clean)
		*end++ = '/';
	*end = '\0';
	return clean;
}
