/*
 * Brings a guest's changes to a folder on the host, which may have changed too. Each path is
 * compared three ways: as it was sent, as the guest has it, and as the host has it now.
 */
#pragma once

#include "parcel/index.h"

enum change {
	CHANGE_ADDED,
	CHANGE_MODIFIED,
	CHANGE_DELETED,
	CHANGE_CONFLICT, /* both sides changed it, and nothing of either is lost */
	CHANGE_WITHHELD,
};

const char *change_name(enum change change);

struct merge_request {
	int folder, parcel;
	struct index *sent; /* is used up */
	const char *suffix; /* for the guest's version, where the host's keeps the name */
	/* @saved_as is NULL unless both versions exist. */
	void (*on_change)(void *context, enum change change, const char *path,
			  const char *saved_as);
	void *context;
};

/* A parcel that is not sound changes nothing. One path's failure does not stop the others. */
must_check int merge_parcel(const struct merge_request *request, struct err *e);

/* For building the index of what is sent, as a struct pack_options' on_entry. */
void merge_note_sent(void *index, const char *path, const struct stat *st, uint64_t hash);
