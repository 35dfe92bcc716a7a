/* The server's side of the messages in proto/file_server.h. */
#pragma once

#include "fs/server.h"

must_check int keeper_watch(struct err *e);
/* Says that the server is ready, and turns its loop until the keeper has gone. */
void keeper_serve(void);

/*
 * Waits for the answer, and passes on to the user any reason for a no. @file may be -1.
 * @reply_file, unless it is NULL, gets the descriptor that came with the answer, or -1.
 */
bool keeper_ask(enum fs_message_type type, const struct mount *mount, const char *text, int file,
		int *reply_file);

/* Tells the user that @action on @path was refused, and why. Returns -@errnum. */
int refuse(int errnum, const char *action, const struct mount *mount, const char *path,
	   const char *why);
