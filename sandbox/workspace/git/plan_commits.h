/*
 * Decides where a guest's commits go, and what that means for its files.
 *
 * If one side's HEAD can move to the other's, the files are merged as any others. Otherwise the
 * paths in which the two commits differ are apart: each side keeps its own, so that the host's
 * `git merge` finds them clean, until the commits agree again.
 */
#pragma once

#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/git/read_objects.h"

enum fate {
	FATE_NONE,
	FATE_CREATE,
	FATE_MOVE,	   /* a branch that is not checked out goes forward */
	FATE_ADVANCE,	   /* the checked-out one does, with its files */
	FATE_ASIDE,	   /* it gets a name of the sandbox's own */
	FATE_ASIDE_IF_NEW, /* the same, unless a reference has its commits by then */
	FATE_GUARDED,	   /* the same as FATE_ASIDE, for the sake of its files */
	FATE_STASH,
};

#define GUARDED_NOTE "it changes a file that is withheld"

must_check int checkouts_plan(struct merge *merge, struct err *e);

enum change_kind tip_kind(const char *name);
/* What a list calls it. */
const char *tip_title(const char *name);
