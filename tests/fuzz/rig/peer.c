#include "tests/fuzz/rig/peer.h"

static struct bucket_config *take_bucket(struct input *in, struct bucket_config *bucket)
{
	bucket->size = take_number(in) % BIT(63);
	bucket->one_time_burst = take_number(in) % BIT(63);
	bucket->refill_time = take_number(in) % BIT(63);
	return take_u8(in) % 4 ? bucket : NULL;
}

static void keep(struct bucket_config **bucket, struct bucket_config *storage)
{
	if (!*bucket)
		return;
	*storage = **bucket;
	*bucket = storage;
}

struct limiter_config *take_limits(struct input *in, struct limits *storage,
				   struct limiter_config **config)
{
	storage->patch.bandwidth = take_bucket(in, &storage->given[0]);
	storage->patch.ops = take_bucket(in, &storage->given[1]);
	*config = limiter_config_merge(*config, &storage->patch, &storage->merged);
	keep(&storage->merged.bandwidth, &storage->kept[0]);
	keep(&storage->merged.ops, &storage->kept[1]);
	return &storage->patch;
}
