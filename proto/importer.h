/*
 * How Wick runs its importer:
 *
 *	wick-import SOURCE SIZE_MAX_IN_BYTES
 *
 * It fills an empty folder with an image's files, and exits with 0. Otherwise it writes the
 * reason to a pipe. Standard error is for progress, and standard input for the source "-".
 */
#pragma once

enum { IMPORTER_DIR_FD = 3, IMPORTER_ERROR_FD };

/* docs/formats.md describes these. */
#define IMAGE_VERSION 1
#define IMAGE_DISK "disk"
#define IMAGE_DESCRIPTION "image.json"
