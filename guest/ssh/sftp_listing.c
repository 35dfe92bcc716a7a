#include "guest/ssh/sftp_listing.h"

#include <fcntl.h>

#include "base/dir.h"
#include "guest/agent/user.h"
#include "guest/ssh/sftp_packet.h"

#define LISTING_SIZE (24 * KiB) /* with one more entry, below the 34,000 bytes of any client */
#define HALF_YEAR_S (183L * 24 * 3600)

static void format_mode(mode_t mode, char text[static 11])
{
	text[0] = "?pc?d?b?-?l?s???"[IFTODT(mode)];
	for (int i = 0; i < 9; i++)
		text[1 + i] = mode & (S_IRUSR >> i) ? "rwx"[i % 3] : '-';
	if (mode & S_ISUID)
		text[3] = mode & S_IXUSR ? 's' : 'S';
	if (mode & S_ISGID)
		text[6] = mode & S_IXGRP ? 's' : 'S';
	if (mode & S_ISVTX)
		text[9] = mode & S_IXOTH ? 't' : 'T';
	text[10] = '\0';
}

/* The line of `ls -l`, which clients show, and from which some take the owner's name. */
static char *format_entry(const char *name, const struct stat *st)
{
	const time_t now = time(NULL);
	const bool is_recent = st->st_mtime <= now && st->st_mtime > now - HALF_YEAR_S;
	char mode[11], date[32] = "";
	struct tm local;

	format_mode(st->st_mode, mode);
	if (localtime_r(&st->st_mtime, &local))
		(void)strftime(date, sizeof(date), is_recent ? "%b %e %H:%M" : "%b %e  %Y", &local);
	return xasprintf("%s %4lu %-8s %-8s %8lld %s %s", mode, (unsigned long)st->st_nlink,
			 user_name(st->st_uid), user_group_name(st->st_gid), (long long)st->st_size,
			 date, name);
}

int sftp_put_listing(struct buffer *reply, DIR *dir)
{
	scoped_buffer entries = { 0 };
	uint32_t count = 0;
	struct stat st;

	while (entries.len < LISTING_SIZE) {
		errno = 0;

		const struct dirent *entry = readdir(dir);
		if (!entry)
			break;
		if (fstatat(listing_fd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue; /* it was removed meanwhile */

		scoped_heap char *line = format_entry(entry->d_name, &st);
		sftp_put_text(&entries, entry->d_name);
		sftp_put_text(&entries, line);
		sftp_put_attrs(&entries, &st);
		count++;
	}
	if (!count)
		return -1;
	sftp_put_number(reply, count, 4);
	buffer_append(reply, entries.bytes, entries.len);
	return 0;
}
