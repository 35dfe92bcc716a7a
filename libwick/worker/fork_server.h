/* Does the jobs of one program's libwick. libwick/protocol.h is its interface. */
#pragma once

/* Returns an exit status. @home may be NULL. */
int fork_server_run(const char *home);
