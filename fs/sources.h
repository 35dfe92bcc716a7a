/* Notices a mount's source that has been removed or replaced, as an editor does to a file. */
#pragma once

#include "fs/nodes.h"

void sources_open(void);
void sources_close(void);

/* For an event that says that the source has moved. */
void source_note_moved(const struct mount *mount);
/* If there is a new source, the keeper replaces the server, and so this does not return. */
void source_verify(struct mount *mount);
