/* Prints the changes of a review as a unified diff, or counts their lines. */
#include "base/child.h"
#include "base/fd.h"
#include "base/text.h"
#include "sandbox/workspace/review.h"

#define ALWAYS_TEXT_MAX (64 * KiB)
#define COMPARED_MAX (8 * MiB)
#define NO_DIFF "(install diffutils to see the lines)\n"
#define NOT_SHOWN "(too large to show, or not readable)\n"

struct line_counts {
	size_t added, removed;
};

struct viewer {
	const struct index *paths;
	bool only_counts;
	FILE *to;
	size_t shown;
	struct line_counts total;
};

static int open_ours(const struct preview *preview)
{
	struct stat st;

	if (tree_stat(preview->host, preview->path, &st) < 0 || !S_ISREG(st.st_mode))
		return file_in_memory("", 0);
	return (uint64_t)st.st_size > COMPARED_MAX ? -1 : tree_open(preview->host, preview->path);
}

static int open_theirs(const struct preview *preview)
{
	if (preview->version.type != ARCHIVE_FILE)
		return file_in_memory("", 0);
	return blob_copy_to_memory(preview->blob, COMPARED_MAX);
}

/* A guest's text must not move the cursor, and so hide other text. */
static void print_safely(const struct buffer *text, const char *kept, FILE *to)
{
	scoped_buffer safe = { 0 };

	text_escape(&safe, text->bytes, text->len, kept);
	if (safe.len)
		(void)fwrite(safe.bytes, 1, safe.len, to);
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
		environ = (char *[]){ "PATH=" SYSTEM_PATH, NULL };
		if (child_detach((int[]){ -1, output, output, ours, theirs }, 5) == 0)
			execvp(argv[0], argv);
		(void)!write(STDOUT_FILENO, NO_DIFF, strlen(NO_DIFF));
		_exit(EXIT_FAILURE);
	}
	if (pid < 0)
		return fail_errno(e, "start diff");
	child_wait(pid);
	if (file_read_whole(output, 4 * COMPARED_MAX, text) < 0)
		return fail_errno(e, "compare %s", preview->path);
	return 0;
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

static int read_lines(const struct preview *preview, struct buffer *text, struct err *e)
{
	scoped_fd ours = open_ours(preview);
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

	if (!paths_find_nearest(viewer->paths, preview->root,
				is_reference ? ARCHIVE_ROOT : preview->path))
		return 0;
	if (!is_reference && read_lines(preview, &text, e) < 0)
		return -1;

	const struct line_counts counts = count_lines(&text);
	if (is_reference && !viewer->only_counts)
		read_commits(preview, &text);
	viewer->shown++;
	viewer->total.added += counts.added;
	viewer->total.removed += counts.removed;
	describe(preview, &title);
	print_safely(&title, "", viewer->to);
	if (viewer->only_counts && (counts.added || counts.removed))
		(void)fprintf(viewer->to, " | +%zu -%zu", counts.added, counts.removed);
	else if (viewer->only_counts && text.len)
		(void)fputs(" | not counted", viewer->to);
	(void)fputc('\n', viewer->to);
	if (!viewer->only_counts)
		print_safely(&text, "\n\t", viewer->to);
	return 0;
}

int review_print(struct review *review, bool only_counts, FILE *to, struct err *e)
{
	struct viewer viewer = { .paths = &review->paths, .only_counts = only_counts, .to = to };

	if (review_show(review, show, &viewer, e) < 0)
		return -1;
	if (!viewer.shown && (review->has_paths || !review->has_changes))
		return review_fail_as_empty(review, e);
	if (only_counts)
		(void)fprintf(to, "%zu change%s | +%zu -%zu\n", viewer.shown,
			      viewer.shown == 1 ? "" : "s", viewer.total.added,
			      viewer.total.removed);
	return 0;
}
