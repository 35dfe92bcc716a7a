/* A network card whose TAP device is a socket pair, with a driver on the other side. */
#pragma once

#include <linux/virtio_net.h>

#include "devices/net/net.h"
#include "tests/unit/driver.h"

#define NET_HEADER sizeof(struct virtio_net_hdr_v1)

enum { RX, TX };

extern struct card {
	struct driver driver;
	int wire;		/* the host's end */
	unsigned long offloads; /* as TUNSETOFFLOAD last set them */
	void *buffers[QUEUE_SIZE];
} card;

void card_plug(const struct net_config *config);
void card_unplug(void);

void card_post_buffer(uint32_t len);
/* Returns the next buffer that the device has filled, or NULL. */
uint8_t *card_take_buffer(size_t *len);
/* Sends a header and a frame, split in two at @cut. */
void card_send(const void *frame, size_t len, size_t cut);
