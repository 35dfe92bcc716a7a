/* Unpacks what `wick cp` has fetched, behind the guard that a write-back has. */
#pragma once

#include "base/err.h"
#include "sandbox/workspace/change_list.h"

/* @destination and @name are as for archive_unpack(). What is held is added to @changes. */
must_check int copy_out_unpack(int archive, uint64_t size_max, const char *destination,
			       const char *name, struct changes *changes, struct err *e);
