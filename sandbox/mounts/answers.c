#include "sandbox/mounts/answers.h"

#include "base/file.h"

void mounts_answer(const struct record *record, const struct fs_message *question, int file,
		   struct fs_message *reply, int *reply_file)
{
	const bool is_yes = question->type == FS_ASK_GUARDED ||
			    question->type == FS_ASK_NEW_REPOSITORY;

	*reply = (struct fs_message){ .type = is_yes ? FS_YES : FS_NO, .mount = question->mount };
	*reply_file = question->type == FS_ASK_GUARDED ? file_in_memory("", 0) : -1;
}
