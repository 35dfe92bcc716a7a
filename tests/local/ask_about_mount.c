/*
 * Puts one of a file server's questions to the keeper's code, with no guest.
 *
 *	ask-about-mount SOURCE:PATH EXCLUDE INCLUDE QUESTION TEXT [FILE]
 *
 * Prints a line with the answer and any reason, and then the file that came with it.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "sandbox/mounts/answers.h"
#include "sandbox/mounts/spec.h"

static const char *const questions[] = {
	[FS_ASK_TRACKED] = "tracked",		[FS_ASK_GUARDED] = "guarded",
	[FS_ASK_NEW_REPOSITORY] = "repository", [FS_ASK_CONFIG_COPY] = "copy",
	[FS_ASK_CONFIG_CHANGE] = "change",
};

/* A keeper has no other variable. */
static void keep_only_store(void)
{
	scoped_heap char *home = xstrdup(getenv("WICK_HOME") ?: "");

	clearenv();
	setenv("WICK_HOME", home, true);
}

int main(int argc, char **argv)
{
	if (argc < 6)
		return EXIT_FAILURE;

	const struct sandbox_spec spec = {
		.mounts = { .list = (char *[]){ argv[1], NULL },
			    .excludes = (char *[]){ *argv[2] ? argv[2] : NULL, NULL },
			    .includes = (char *[]){ *argv[3] ? argv[3] : NULL, NULL } },
	};
	struct fs_message question = { 0 }, reply;
	scoped_record record = RECORD_INIT;
	scoped_buffer passed = { 0 };
	scoped_fd reply_file = -1;
	json_t *mounts = NULL;
	struct err e;

	if (mounts_make(&spec, &mounts, &e) < 0) {
		puts(e.text);
		return EXIT_FAILURE;
	}
	record.json = json_pack("{so}", "mounts", mounts);
	keep_only_store();
	for (size_t type = 0; type < ARRAY_SIZE(questions); type++) {
		if (questions[type] && strcmp(questions[type], argv[4]) == 0)
			question.type = type;
	}
	(void)snprintf(question.text, sizeof(question.text), "%s", argv[5]);

	scoped_fd file = argv[6] ? open(argv[6], O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	mounts_answer(&record, &question, file, &reply, &reply_file);
	printf("%s%s%s\n", reply.type == FS_YES ? "yes" : "no", *reply.text ? ": " : "",
	       reply.text);
	if (reply_file >= 0 && file_read(reply_file, GiB, &passed) < 0)
		return EXIT_FAILURE;
	return passed.len && fwrite(passed.bytes, passed.len, 1, stdout) != 1;
}
