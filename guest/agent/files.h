/* The chores for single files. Root does them, and the user owns what they make. */
#pragma once

#include "guest/agent/builtin.h"

chore_fn files_stat, files_list, files_make_folder, files_move, files_remove, files_read,
	files_write;
