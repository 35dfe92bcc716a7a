/* wick diff */
#include <fcntl.h>
#include <stdio.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/pending_changes.h"
#include "sandbox/store.h"
#include "sandbox/workspace/withheld.h"

#define ALWAYS_TEXT_MAX (64 * KiB)
#define COMPARED_MAX (8 * MiB)
#define NOT_SHOWN "(too large to show, or not readable)\n"

struct line_counts {
	size_t added, removed;
};

struct viewer {
	const struct waiting *waiting;
	bool only_counts;
	const char *dir;
	struct tree host;
	size_t shown;
	struct line_counts total;
};

static int open_ours(struct viewer *viewer, const char *path)
{
	struct stat st;

	if (tree_stat(&viewer->host, path, &st) < 0 || !S_ISREG(st.st_mode))
		return file_in_memory("", 0);
	return (uint64_t)st.st_size > COMPARED_MAX ? -1 : tree_open(&viewer->host, path);
}

static int open_theirs(const struct preview *preview)
{
	if (preview->version.type != ARCHIVE_FILE)
		return file_in_memory("", 0);

	scoped_heap char *bytes = blob_read(preview->blob, COMPARED_MAX);
	return bytes ? file_in_memory(bytes, preview->blob.size) : -1;
}

/* No text of a guest's may move the cursor, and so hide another. */
static void print_safely(const struct buffer *text, const char *kept)
{
	scoped_buffer safe = { 0 };

	text_escape(&safe, text->bytes, text->len, kept);
	if (safe.len)
		(void)fwrite(safe.bytes, 1, safe.len, stdout);
}

static int compare(int ours, int theirs, const struct preview *preview, struct buffer *text,
		   struct err *e)
{
	scoped_buffer name = { 0 };

	text_escape(&name, preview->path, strlen(preview->path), "");

	scoped_heap char *old = xasprintf("a/%.*s", (int)name.len, name.bytes),
			 *new = xasprintf("b/%.*s", (int)name.len, name.bytes);
	/* One NUL would hide a script. */
	char *style = preview->kind == CHANGE_WITHHELD || preview->blob.size <= ALWAYS_TEXT_MAX ?
			      "-ua" :
			      "-u";
	char *const argv[] = { "diff", style,	    "--label",	 old, "--label",
			       new,    "/dev/fd/3", "/dev/fd/4", NULL };
	scoped_fd output = file_in_memory("", 0);
	const pid_t pid = fork();

	if (pid == 0) {
		if (child_detach((int[]){ -1, output, output, ours, theirs }, 5) == 0 &&
		    setenv("PATH", SYSTEM_PATH, true) == 0)
			execvp(argv[0], argv);
		dprintf(STDOUT_FILENO, "(install diffutils to see the lines)\n");
		_exit(EXIT_FAILURE);
	}
	if (pid < 0)
		return fail_errno(e, "start diff");
	child_wait(pid);
	return file_read_whole(output, 4 * COMPARED_MAX, text) < 0 ?
		       fail_errno(e, "compare %s", preview->path) :
		       0;
}

/* The first two lines are the names. */
static struct line_counts count_lines(const struct buffer *text)
{
	struct line_counts counts = { 0 };

	for (size_t at = 0, line = 0; at + 1 < text->len; at++) {
		if (text->bytes[at] != '\n' || ++line < 2)
			continue;
		counts.added += text->bytes[at + 1] == '+';
		counts.removed += text->bytes[at + 1] == '-';
	}
	return counts;
}

static void describe(const struct preview *preview, struct buffer *line)
{
	const struct version version = preview->version;

	buffer_printf(line, "%s %s", change_name(preview->kind), preview->path);
	if (version.type == ARCHIVE_SYMLINK) {
		scoped_heap char *target = blob_read(preview->blob, PATH_MAX);

		buffer_printf(line, " -> %s", target ?: "?");
	} else if (version.type != ABSENT) {
		buffer_printf(line, "%s (mode %03o)", version.type == ARCHIVE_DIR ? "/" : "",
			      version.mode);
	}
	if (preview->note)
		buffer_printf(line, ": %s", preview->note);
}

static int read_lines(struct viewer *viewer, const struct preview *preview, struct buffer *text,
		      struct err *e)
{
	scoped_fd ours = open_ours(viewer, preview->path);
	scoped_fd theirs = open_theirs(preview);

	if (ours < 0 || theirs < 0) {
		buffer_printf(text, NOT_SHOWN);
		return 0;
	}
	if (lseek(ours, 0, SEEK_END) == 0 && lseek(theirs, 0, SEEK_END) == 0)
		return 0;
	return compare(ours, theirs, preview, text, e);
}

static void read_commits(const struct preview *preview, struct buffer *text)
{
	scoped_heap char *log = blob_read(preview->blob, 4 * COMPARED_MAX);

	buffer_append(text, log ?: NOT_SHOWN, log ? preview->blob.size : strlen(NOT_SHOWN));
}

static int show(void *context, const struct preview *preview, struct err *e)
{
	struct viewer *viewer = context;
	const bool is_reference = preview->kind >= CHANGE_BRANCH && preview->kind <= CHANGE_STASH;
	scoped_buffer title = { 0 }, text = { 0 };

	if (!waiting_find(viewer->waiting, viewer->dir,
			  is_reference ? ARCHIVE_ROOT : preview->path))
		return 0;
	if (!is_reference && read_lines(viewer, preview, &text, e) < 0)
		return -1;

	const struct line_counts counts = count_lines(&text);
	if (is_reference && !viewer->only_counts)
		read_commits(preview, &text);
	viewer->shown++;
	viewer->total.added += counts.added;
	viewer->total.removed += counts.removed;
	describe(preview, &title);
	print_safely(&title, "");
	if (viewer->only_counts && (counts.added || counts.removed))
		printf(" | +%zu -%zu", counts.added, counts.removed);
	else if (viewer->only_counts && text.len)
		printf(" | not counted");
	(void)putchar('\n');
	if (!viewer->only_counts)
		print_safely(&text, "\n\t");
	return 0;
}

static int show_review(struct viewer *viewer, struct waiting *waiting, struct err *e)
{
	viewer->dir = waiting->workspace.path;
	viewer->host = (struct tree)TREE_INIT(waiting->workspace.dir, -1, -1);

	const int result = stored_workspace_preview(&waiting->workspace, &waiting->sandbox->record,
						    show, viewer, e);
	tree_close(&viewer->host);
	return result;
}

static int show_held(struct viewer *viewer, const char *path, struct err *e)
{
	scoped_fd dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (dir < 0)
		return 0;
	viewer->dir = path;
	viewer->host = (struct tree)TREE_INIT(dir, -1, -1);

	const int result = held_show(dir, path, show, viewer, e);
	tree_close(&viewer->host);
	return result;
}

static int diff(const struct options *options, struct err *e)
{
	scoped_waiting waiting = WAITING_INIT;
	struct viewer viewer = { .waiting = &waiting, .only_counts = options->text[OPTION_STAT] };

	if (waiting_open(&waiting, options, e) < 0 ||
	    (waiting.has_review && show_review(&viewer, &waiting, e) < 0))
		return -1;
	for (size_t i = 0; i < index_count(&waiting.dirs); i++) {
		if (show_held(&viewer, index_at(&waiting.dirs, i)->entry.path, e) < 0)
			return -1;
	}
	if (!viewer.shown && (waiting.has_paths || !waiting.has_review))
		return waiting_fail_for_none(&waiting, e);
	if (viewer.only_counts)
		printf("%zu change%s | +%zu -%zu\n", viewer.shown, viewer.shown == 1 ? "" : "s",
		       viewer.total.added, viewer.total.removed);
	return 0;
}

const struct subcommand diff_command = {
	.name = "diff",
	.summary = "show the changes that wait for review, and what is withheld",
	.help = "Usage: wick diff [--stat] [SANDBOX] [PATH]...\n"
		"Show what 'wick apply' would write, against the folder as it is now, or only "
		"that\n"
		"at these paths. Without SANDBOX, it is the one whose changes wait for the "
		"folder.\n"
		"\n"
		"  --stat  count each file's changed lines, and leave the lines out\n",
	.options = OPTIONS(OPTION_STAT),
	.operands_max = SIZE_MAX,
	.run = diff,
};
