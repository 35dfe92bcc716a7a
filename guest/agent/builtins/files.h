/* The builtins for single files. Root does them, and the user owns what they make. */
#pragma once

#include "guest/agent/builtin.h"

builtin_fn files_stat, files_list, files_make_dir, files_move, files_remove, files_read,
	files_write;
