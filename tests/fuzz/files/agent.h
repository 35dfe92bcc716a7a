/* Plays the guest's agent, with the requests that Linux makes for its replays. */
#pragma once

/* Replays a few of the changes that it has read, and asks for more. */
void agent_replay(void);
