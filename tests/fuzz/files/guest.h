/* Plays the guest's device, which sends a new server the requests that have no reply yet. */
#pragma once

#include <linux/fuse.h>

#include "base/buffer.h"

#define ROOM_MAX (72 * KiB)

struct call {
	struct fuse_in_header header;
	struct buffer body;
	uint32_t room;
	uint32_t missing; /* bytes that are cut from its end */
	bool has_bad_name;
	int variable; /* which gets the node of the reply, or 0 */
};

void guest_end(void);

/* Returns the server's end of the socket. */
int guest_connect(void);
void guest_disconnect(void);
void guest_send_again(void);

/* Takes the call's body. */
void guest_send(const struct call *call);
/* Has the server end the connection. */
void guest_send_oversized_frame(void);
void guest_receive(void);
/* Only a wait for a lock, or for the host's changes, may outlast the server's work. */
void guest_require_replies(void);
