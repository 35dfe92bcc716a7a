/* wick diff */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sync.h"
#include "sandbox/store.h"

#define ALWAYS_TEXT_MAX (64 * KiB)
#define COMPARED_MAX (8 * MiB)

struct viewer {
	struct tree host;
	int parcel;
};

static int open_ours(struct viewer *viewer, const char *path)
{
	const char *name;
	const int folder = tree_find(&viewer->host, path, &name);
	struct stat st;

	if (folder < 0 || fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(st.st_mode))
		return file_in_memory("", 0);
	return (uint64_t)st.st_size > COMPARED_MAX ?
		       -1 :
		       openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static int open_theirs(const struct viewer *viewer, const struct item *item)
{
	scoped_fd fd = file_in_memory("", 0);

	if (item && (item->entry.header.size > COMPARED_MAX ||
		     lseek(viewer->parcel, (off_t)item->offset, SEEK_SET) < 0 ||
		     parcel_copy(viewer->parcel, fd, item->entry.header.size, NULL) < 0))
		return -1;
	return fd_take(&fd);
}

/* No line of a guest's may move the cursor, and so hide another. */
static void print_safely(struct buffer *text)
{
	text_sanitize_lines((char *)text->bytes, text->len, "\n\t");
	(void)fwrite(text->bytes, 1, text->len, stdout);
}

static int compare(int ours, int theirs, const char *path, struct err *e)
{
	scoped_heap char *old = xasprintf("a/%s", path), *new = xasprintf("b/%s", path);
	/* One NUL would hide a script. */
	char *style = lseek(theirs, 0, SEEK_END) > (off_t)ALWAYS_TEXT_MAX ? "-u" : "-ua";
	char *const arguments[] = { "diff", style,	 "--label",   old, "--label",
				    new,    "/dev/fd/3", "/dev/fd/4", NULL };
	scoped_fd output = file_in_memory("", 0);
	scoped_buffer text = { 0 };
	const pid_t pid = fork();

	if (pid == 0) {
		if (child_detach((int[]){ -1, output, output, ours, theirs }, 5) == 0 &&
		    setenv("PATH", SYSTEM_PATH, true) == 0)
			execvp(arguments[0], arguments);
		dprintf(STDOUT_FILENO, "(install diffutils to see the lines)\n");
		_exit(EXIT_FAILURE);
	}
	if (pid < 0)
		return fail_errno(e, "start diff");
	child_wait(pid);
	if (file_read_whole(output, 4 * COMPARED_MAX, &text) < 0)
		return fail_errno(e, "compare %s", path);
	print_safely(&text);
	return 0;
}

static int show(void *context, const struct preview *preview, struct err *e)
{
	struct viewer *viewer = context;
	const struct parcel_entry *entry = preview->theirs ? &preview->theirs->entry : NULL;
	scoped_heap char *path = xstrdup(preview->path);
	scoped_buffer line = { 0 };

	text_sanitize(path, strlen(path));
	buffer_printf(&line, "%s %s", change_name(preview->change), path);
	if (entry && entry->header.type == PARCEL_SYMLINK)
		buffer_printf(&line, " -> %s", entry->target);
	else if (entry && entry->header.type == PARCEL_HARD_LINK)
		buffer_printf(&line, ", a hard link to %s", entry->target);
	else if (entry)
		buffer_printf(&line, "%s (mode %03o)",
			      entry->header.type == PARCEL_FOLDER ? "/" : "", entry->header.mode);
	print_line(&line);
	/* Git's own files are listed, and `git log` shows them better afterwards. */
	if (preview->change == CHANGE_WITHHELD || strncmp(path, ".git/", strlen(".git/")) == 0)
		return 0;

	scoped_fd ours = open_ours(viewer, preview->path);
	scoped_fd theirs = open_theirs(viewer, preview->theirs);
	if (ours >= 0 && theirs >= 0)
		return compare(ours, theirs, path, e);
	puts("(too large to show, or not readable)");
	return 0;
}

static int diff(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_fd parcel = sync_open(&sandbox, &workspace, options->operands[0], true, e) ?:
				   stored_workspace_open_review(&sandbox.record, e);

	if (parcel < 0)
		return -1;

	const struct merge_request request = workspace_request(&workspace, &sandbox.record, parcel);
	struct viewer viewer = { TREE_INIT(workspace.folder, -1, -1), parcel };
	const ssize_t count = preview_parcel(&request, show, &viewer, e);

	tree_close(&viewer.host);
	return count < 0 ? -1 : 0;
}

const struct subcommand diff_command = {
	.name = "diff",
	.summary = "show the changes that wait for review",
	.help = "Usage: wick diff [SANDBOX]\n"
		"Show what 'wick apply' would write, against the folder as it is now. Without "
		"SANDBOX,\n"
		"it is the one whose changes wait for the present folder.\n",
	.operands_max = 1,
	.run = diff,
};
