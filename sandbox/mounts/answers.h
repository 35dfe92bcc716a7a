/* Answers what a file server cannot find out in its jail. */
#pragma once

#include "proto/file_server.h"
#include "sandbox/store/record.h"

/*
 * For a keeper. Takes FS_TELL_USER, and every question but FS_ASK_SOURCE. The question is not
 * trusted, except that its mount is in range and its text ends. @file is borrowed, or -1.
 * @reply_file becomes -1, or a descriptor for the caller to send and close.
 */
void mounts_answer(const struct record *record, const struct fs_message *question, int file,
		   struct fs_message *reply, int *reply_file);
