/*
 * Brings a guest's changes to a folder on the host, which may have changed too. Each path is
 * compared three ways: as it was sent, as the guest has it, and as the host has it now.
 */
#pragma once

#include "parcel/index.h"
#include "parcel/tree.h"

enum change {
	CHANGE_ADDED,
	CHANGE_MODIFIED,
	CHANGE_DELETED,
	CHANGE_CONFLICT, /* both sides changed it, and nothing of either is lost */
	CHANGE_WITHHELD,
	CHANGE_BRANCH, /* whose name stands for the path */
};

const char *change_name(enum change change);

struct change_listener {
	/* @saved_as is NULL unless the guest's version has another name. */
	void (*on_change)(void *context, enum change change, const char *path,
			  const char *saved_as);
	void *context;
};

struct merge_request {
	int folder, parcel;
	uint64_t size_max;  /* of the guest's disk */
	struct index *sent; /* becomes what the next merge starts from */
	const char *suffix; /* for the guest's version, where the host's keeps the name */
	struct change_listener listener;
	const char *excludes;	 /* as for a pack */
	struct journal *journal; /* or NULL */
	bool is_elsewhere;	 /* the folder is a new one, and not the one that was sent */
	/* May bring items back its own way, and mark them settled in both indexes; or NULL. */
	int (*settle)(const struct merge_request *request, struct tree *host, struct index *arrived,
		      struct err *e);
	const char *path, *sandbox_id; /* for that */
};

/* A parcel that is not sound changes nothing. After a failed write, nothing more is deleted. */
must_check int merge_parcel(const struct merge_request *request, struct err *e);

/* Under sudo, what is made in it is for whoever owns the folder. */
struct tree merge_tree(int folder);
must_check int merge_read_parcel(const struct merge_request *request, struct index *arrived,
				 struct err *e);

/* For building the index of what is sent, as a struct pack_options' on_entry. */
void merge_note_sent(void *index, const char *path, const struct stat *st, uint64_t hash);
