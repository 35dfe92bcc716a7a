/* Finds the payloads in a server's WebSocket frames, so that each is masked and passed on whole. */
#pragma once

#include "egress/secret_mask.h"

struct frames {
	uint64_t left; /* of the present payload */
};

/* Leaves a header that is not whole in @input. */
void frames_pass_on(struct frames *frames, struct mask *mask, struct buffer *input,
		    struct buffer *output);
