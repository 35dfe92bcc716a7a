/*
 * How a keeper starts wick-fs, and what the two say to each other. They are always of one release.
 *
 *	wick-fs NODES_MAX FLAGS BOOT_ID EXCLUDES INCLUDES [FLAGS TITLE]...
 *
 * The patterns are as for archive_excludes(). Each pair describes a mount, whose source is "/0",
 * "/1" and so on in the server's jail. "/fd" there is the server's own /proc/self/fd.
 */
#pragma once

#include <limits.h>

#include "base/util.h"

#define FS_MOUNTS_MAX 64
#define FS_NODES_MAX (1024 * 1024)
#define FS_OWN_FDS_DIR "fd"

/* The letters of the first FLAGS */
#define FS_HAS_SECRETS 's' /* so FS_ASK_SECRETS comes before a live file is read */
/* The letters of a mount's FLAGS */
#define FS_READ_ONLY 'r'
#define FS_VOLUME 'v'
#define FS_FILE 'f'

enum {
	FS_CONTROL_FD = 3, /* SOCK_SEQPACKET, for struct fs_message */
	FS_REQUESTS_FD,	   /* the monitor's end is a virtio-fs device's */
	/* These three outlive a server, so that the next one can go on where it was killed. */
	FS_TABLE_FD,
	FS_STORE_IN_FD,
	FS_STORE_OUT_FD,
	FS_SAVED_FD,	   /* from FS_SAVE; read only if the table is empty; or /dev/null */
	FS_RESERVE_FD,	   /* base/disk_reserve.h; or /dev/null */
	FS_FIRST_VOLUME_FD /* plus a mount's index: the volume's usage file; or /dev/null */
};

#define FS_WANTS_REASON "why" /* as the text of FS_ASK_SOURCE */

/* A question gets FS_YES or FS_NO. A path is relative to the mount's source. */
enum fs_message_type {
	/* From the keeper */
	FS_SAVE = 1, /* passes an empty file; no request is served from FS_SAVED until FS_GO_ON */
	FS_GO_ON,
	FS_YES,
	FS_NO, /* the text, if there is one, tells the user why */

	/* From the server, which is not trusted */
	FS_READY,
	FS_SAVED, /* the text, if there is one, is an error */
	/* Whether the source is still at its path. If another is there, the server is replaced. */
	FS_ASK_SOURCE,
	FS_TELL_USER, /* the text says what was refused, and why */
	/* Whether Git tracks the content of a file whose name is that of a credentials file. */
	FS_ASK_TRACKED,
	FS_ASK_SECRETS, /* passes a file; whether that holds the value of a secret */
	/*
	 * FS_YES passes a file with the paths that the host's Git or shells would run, beyond those
	 * that their names give away. Each is a byte of enum fs_guarded, and the path in lower case
	 * with a NUL. FS_NO means that nothing may be written.
	 */
	FS_ASK_GUARDED,
	FS_ASK_NEW_REPOSITORY, /* whether the guest may make this folder, which is called ".git" */
	/*
	 * Passes a repository's config. If that has credentials, FS_YES passes a copy without them.
	 */
	FS_ASK_CONFIG_COPY,
	/*
	 * Passes what the guest wants as the repository's config at this path, or nothing to delete
	 * it. The keeper writes the change itself, if it is harmless, and then says FS_YES.
	 */
	FS_ASK_CONFIG_CHANGE,
};

enum fs_guarded {
	FS_GUARDED_PATH = 'p',	 /* with all beneath it */
	FS_GUARDED_PARENT = 'd', /* may only be a folder */
};

/* Only the text up to its NUL is sent. */
struct fs_message {
	uint32_t type, mount;
	char text[PATH_MAX];
};
