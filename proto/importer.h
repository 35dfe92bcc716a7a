/*
 * How Wick runs its importer:
 *
 *	wick-import SOURCE SIZE_MAX_IN_BYTES
 *
 * The importer fills the empty directory IMPORTER_DIR_FD with an image's files and exits with 0, or
 * writes its error to IMPORTER_ERROR_FD. Standard error shows progress. SOURCE "-" is standard
 * input.
 */
#pragma once

enum { IMPORTER_DIR_FD = 3, IMPORTER_ERROR_FD };

/* docs/formats.md describes these. */
#define IMAGE_VERSION 1
#define IMAGE_DISK "disk"
#define IMAGE_DESCRIPTION "image.json"
