#include "sandbox/workspace/git/selection.h"

#include "base/fd.h"

#define FIRST_LINE_MAX (4 * KiB)

void selection_free(struct selection *selection)
{
	buffer_free(&selection->files);
	free(selection->objects);
}

void selection_add(struct selection *selection, struct file *file)
{
	buffer_append(&selection->files, &file, sizeof(struct file *));
}

void select_files(struct merge *merge, const struct checkout *checkout,
		  bool (*is_wanted)(const struct file *file), struct selection *selection)
{
	struct file *top = baseline_find(merge->baseline, checkout->path);
	const struct file *end = top ? baseline_past(merge->baseline, top) : NULL;

	for (struct file *file = top; file && file < end; file++) {
		if (is_wanted(file) && !git_dir_end(file->path) &&
		    checkout_of(merge, file->path) == checkout)
			selection_add(selection, file);
	}
}

static bool has_crlf(struct tree *host, const char *path)
{
	scoped_fd fd = tree_open(host, path);
	char start[FIRST_LINE_MAX];
	const ssize_t len = read(fd, start, sizeof(start));

	return len > 0 && memmem(start, len, "\r\n", 2);
}

/* Git would do this only together with the user's filters, which are programs. */
static void give_crlf(struct merge *merge, struct blob *blob)
{
	scoped_heap char *text = blob_is_text(*blob) ? blob_read(*blob, BLOB_TEXT_MAX) : NULL;
	scoped_buffer converted = { 0 };

	if (!text || memchr(text, '\r', blob->size))
		return;
	for (size_t i = 0; i < blob->size; i++) {
		if (text[i] == '\n')
			buffer_append_u8(&converted, '\r');
		buffer_append_u8(&converted, text[i]);
	}

	scoped_fd content = file_in_memory(converted.bytes, converted.len);
	merge_keep_content(merge, content, blob);
}

int read_selected(struct merge *merge, const struct checkout *checkout, const char *commit,
		  struct selection *selection, struct err *e)
{
	scoped_index paths = { 0 };

	for (size_t i = 0; i < selected_count(selection); i++)
		index_add_path(&paths, checkout_git_path(checkout, selected(selection, i)->path));
	selection->objects = git_read_paths(&checkout->repository, commit, &paths, merge->blobs, e);
	for (size_t i = 0; selection->objects && i < selected_count(selection); i++) {
		const struct file *file = selected(selection, i);
		struct git_object *object = &selection->objects[i];

		if (object->type == ARCHIVE_FILE && !has_same_content(file->base, object) &&
		    !has_same_content(file->guest, object) && has_crlf(&merge->host, file->path))
			give_crlf(merge, &object->blob);
	}
	return selection->objects ? 0 : -1;
}

bool has_same_content(struct version version, const struct git_object *object)
{
	if (version.type == ARCHIVE_FILE || version.type == ARCHIVE_SYMLINK)
		return object->type == ARCHIVE_FILE && object->blob.hash == version.hash;
	return object->type == version.type;
}
