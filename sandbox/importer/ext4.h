/* Writes the tree as an ext4 file system that is just large enough. A guest grows it. */
#pragma once

#include "sandbox/importer/import.h"

must_check int ext4_write(struct import *import, const char *name, struct err *e);
