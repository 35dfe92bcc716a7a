/* For each kind of virtio device: the guest's requests, the host's side, and their checks. */
#pragma once

#include "tests/fuzz/rig/driver.h"
#include "vmm/config.h"

struct peer {
	/* Copies @config, and replaces the files and sockets that it names with the rig's. */
	void (*open)(const void *config);
	struct virtio_device *(*create)(struct virtio_device *replaced);
	void (*request)(struct input *in);
	uint32_t answered_queues; /* a bit for each one in which no request may wait for ever */

	/* The rest is optional. */
	void (*attached)(void);
	void (*answered)(unsigned queue, const struct answer *answer);
	void (*act_as_host)(struct input *in);
	/* For a host that may keep requests for any time. It is called last. */
	void (*answer_all)(void);
	void (*destroyed)(void);
	void (*close)(void);
};

extern const struct peer balloon_peer, block_peer, fs_peer, net_peer, pmem_peer, vsock_peer,
	rng_peer;

/* A limiter's settings, kept as the monitor keeps them for its next snapshot. */
struct limits {
	struct limiter_config patch, merged;
	struct bucket_config given[2], kept[2];
};

/* Returns a PATCH, and brings @config, which then points into @storage, up to date with it. */
struct limiter_config *take_limits(struct input *in, struct limits *storage,
				   struct limiter_config **config);
