#include "devices/rng.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

static struct entropy_config entropy;

static void keep_config(const void *config)
{
	entropy = *(const struct entropy_config *)config;
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return rng_create(&entropy);
}

static void request(struct input *in)
{
	driver_offer(0, NULL, 0, take_number(in));
}

static void answered(unsigned queue, const struct answer *answer)
{
	require(answer->written == min_u64(answer->len, 64 * KiB) || faults_have_struck());
}

const struct peer rng_peer = {
	.open = keep_config,
	.create = create,
	.request = request,
	.answered_queues = BIT(0),
	.answered = answered,
};
