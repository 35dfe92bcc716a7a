/* Some files of a checkout, and what one commit has of each. */
#pragma once

#include "sandbox/workspace/git/checkout.h"

struct selection {
	struct buffer files;
	struct git_object *objects;
};

void selection_free(struct selection *selection);
#define scoped_selection scoped(selection_free) struct selection

static inline size_t selected_count(const struct selection *selection)
{
	return selection->files.len / sizeof(struct file *);
}

static inline struct file *selected(const struct selection *selection, size_t at)
{
	return ((struct file **)selection->files.bytes)[at];
}

void selection_add(struct selection *selection, struct file *file);
void select_files(struct merge *merge, const struct checkout *checkout,
		  bool (*is_wanted)(const struct file *file), struct selection *selection);
/* @commit may be NULL. A text gets the line ends that the host's file has. */
must_check int read_selected(struct merge *merge, const struct checkout *checkout,
			     const char *commit, struct selection *selection, struct err *e);

bool has_same_content(struct version version, const struct git_object *object);
