/* A folder's entries, as SFTP lists them. */
#pragma once

#include <dirent.h>

#include "base/buffer.h"

/* Appends a count and so many of the next entries. Fails with errno, which is 0 at the end. */
must_check int sftp_put_listing(struct buffer *reply, DIR *dir);
