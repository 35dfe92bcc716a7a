/* The steps of a vsock peer, by name for seeds. Each is followed by the number of a connection. */
#pragma once

enum { GUEST_CALL, GUEST_SEND, GUEST_CONTROL, GUEST_SET_BUFFERS, GUEST_FORGE, GUEST_STEPS };
enum { HOST_CALL, HOST_SEND, HOST_RECEIVE, HOST_SHUT_DOWN, HOST_CLOSE, HOST_HANDSHAKE, HOST_STEPS };
