/* What a path holds, as far as a merge cares. */
#pragma once

#include "parcel/index.h"
#include "parcel/tree.h"

#define ABSENT PARCEL_END
#define SPECIAL PARCEL_UNCHANGED /* on the host: what no parcel holds, or what cannot be read */

struct version {
	enum parcel_type type;
	mode_t mode;
	uint64_t hash;
};

enum parcel_type version_type_of(const struct stat *st);
/* @item may be NULL. */
struct version version_of(const struct item *item);
/* A file is read only if it has been touched since it was @sent, which may be NULL. */
struct version version_on_host(struct tree *host, const char *path, const struct item *sent);
bool versions_match(struct version a, struct version b);
