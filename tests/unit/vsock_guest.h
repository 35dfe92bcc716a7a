/* The guest's vsock driver, played by the test. It has one connection at a time. */
#pragma once

#include "devices/vsock/connection.h"
#include "tests/unit/driver.h"

#define GUEST_CID 3
#define SOCKET_PATH "v"
#define RX_PAYLOAD_MAX 4096

enum { RX, TX, EVENT };

extern struct vsock_guest {
	struct driver driver;
	struct virtio_vsock_hdr header; /* the ports and credit of the next packet */
	struct virtio_vsock_hdr *got;	/* the last packet from the host; its payload follows */
} guest;

void guest_setup(void);
void guest_teardown(void);
/* Swaps the device for a new one that has not been loaded. */
void guest_replace_device(void);

void guest_send(uint16_t op, uint32_t flags, const void *payload, uint32_t len);
/* Offers one buffer, unless one is on offer, and returns whether a packet came. */
bool guest_receive(void);
/* Expects a packet for the current connection. */
void guest_expect(uint16_t op, uint32_t flags, const char *payload);
