/* Adds the entries of an archive, or of a folder, to the tree. */
#pragma once

#include "sandbox/importer/import.h"

/* Takes @fd, a layer of an image. @diff_id is its digest when it is decompressed. */
must_check int layer_apply(struct import *import, int fd, const char *diff_id, struct err *e);
