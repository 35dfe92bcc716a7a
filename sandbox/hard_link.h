/* Shares a file of the store among any number of folders, though ext4 allows it 65,000 links. */
#pragma once

#include "base/util.h"

/*
 * As linkat(), for a file that nobody writes. At the limit, @from_name is first given to a copy,
 * and the other links stay with the original. Sets errno on failure.
 */
must_check int hard_link(int from_folder, const char *from_name, int folder, const char *name);
