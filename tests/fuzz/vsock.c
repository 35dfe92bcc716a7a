/* vsock's packets and host sockets, over rings that are always sound. */
#include <linux/virtio_vsock.h>

#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer_vsock.h"

#define GUEST(step, ...) STEP_REQUEST, GUEST_##step, __VA_ARGS__
#define HOST(step, ...) STEP_HOST, HOST_##step, __VA_ARGS__
#define CONTROL(op, flags) GUEST(CONTROL, 0, VIRTIO_VSOCK_OP_##op + 16 * (flags))

void fuzz_one(struct input *in)
{
	static const uint8_t start[] = { START };
	static const struct vsock_config config = { .guest_cid = 3 };

	session_begin(DEVICE_VSOCK, &config);
	session_run((struct input){ .at = start, .len = sizeof(start) }, false);
	session_run(*in, false);
	session_end();
}

void write_seeds(void)
{
	/* The guest calls, runs out of credit, and closes. */
	SEED(GUEST(CALL, 0, 0, 100), HOST(SEND, 0, 150), CONTROL(CREDIT_UPDATE, 0),
	     GUEST(SEND, 0, NUMBER(5000)), HOST(RECEIVE, 0), CONTROL(SHUTDOWN, 3));
	/* The host calls, and is slow to read. */
	SEED(HOST(CALL, 0, 100), CONTROL(RESPONSE, 0), GUEST(SEND, 0, NUMBER(20000)),
	     CONTROL(SHUTDOWN, 2), HOST(RECEIVE, 0), CONTROL(RST, 0), HOST(RECEIVE, 0));
	/* The host hangs up, and the guest never answers. */
	SEED(GUEST(CALL, 0, 0, 100), HOST(SHUT_DOWN, 0, 1), HOST(CLOSE, 0), STEP_WAIT,
	     NUMBER(2000));
	/* A snapshot resets the transport. */
	SEED(GUEST(CALL, 0, 0, 100), GUEST(SET_BUFFERS, 0, 100, 4), STEP_SNAPSHOT, 1,
	     GUEST(SET_BUFFERS, 0, 100, 4), GUEST(CALL, 1, 0, 100));
	/* The guest collects no resets until it is stalled. */
	SEED(GUEST(SET_BUFFERS, 0, 0, 4), STEP_REPEAT, NUMBER(260), CONTROL(CREDIT_REQUEST, 0),
	     GUEST(SET_BUFFERS, 0, 100, 4));
	SEED(HOST(HANDSHAKE, 0, 100, 13, 'c', 'o', 'n', 'n', 'e', 'c', 't', ' ', ' ', '1', '\r',
		  '\n', 0),
	     GUEST(FORGE, 0, VIRTIO_VSOCK_OP_RW, 6, 10, 10));
	/* The guest sends more while the host's socket drains, and then more than its credit. */
	SEED(HOST(CALL, 0, 100), CONTROL(RESPONSE, 0), GUEST(SEND, 0, NUMBER(20000)),
	     AT_ONCE | GUEST(SEND, 0, 100), HOST(RECEIVE, 0), HOST(RECEIVE, 0), STEP_REPEAT,
	     NUMBER(6), GUEST(SEND, 0, NUMBER(60000)));
	/* The host's bytes fill a buffer exactly, so the next read finds nothing. */
	SEED(GUEST(CALL, 0, 0, NUMBER(60000)), HOST(SEND, 0, NUMBER(4096)));
}
