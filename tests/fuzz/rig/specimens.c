#include "tests/fuzz/rig/specimens.h"

#include "tests/fuzz/rig/peer_vsock.h"
#include "tests/fuzz/rig/session.h"

#define SCRIPT(name, ...) static const uint8_t name[] = { START, __VA_ARGS__ }
#define INPUT(script) { script, sizeof(script) }

/* clang-format off */
SCRIPT(block,
	STEP_REQUEST, 1, 1, 62, 4,		/* write */
	STEP_REQUEST, 0, 4, 63, 2,		/* discard */
	STEP_REQUEST, 0, 2, 0, 0,		/* flush */
	STEP_SNAPSHOT, 1,
	STEP_REQUEST, 0, 0, 55, 40,		/* read */
	STEP_REQUEST, 0, 3, 0, 1,		/* get the id */
	AT_ONCE | STEP_REQUEST, 0x80, 0, 0, 100, STEP_HOST, 3, 70,	/* read from a short file */
	AFTER_A_TURN | STEP_REQUEST, 0x80, 1, 0, 8, STEP_SNAPSHOT, 0,
	AFTER_A_TURN | STEP_REQUEST, 0x80, 1, 0, 8, START);
SCRIPT(net,
	STEP_REPEAT, 3, STEP_REQUEST, 0, 100,
	STEP_HOST, 0, 150,			/* a frame for two buffers */
	STEP_REPEAT, 70, AT_ONCE | STEP_REQUEST, 1, 80,	/* more than a turn sends */
	STEP_REQUEST, 2, 42,			/* who has the metadata service's address? */
	0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 6, 0, 0, 0, 0, 1, 8, 6, 0, 1, 8, 0, 6, 4, 0, 1,
	6, 0, 0, 0, 0, 1, 10, 0, 0, 2, 0, 0, 0, 0, 0, 0, 169, 254, 169, 254);
SCRIPT(balloon,
	STEP_REQUEST, 0, 16, 1, 2, 5, 4, 0,	/* inflate */
	STEP_REQUEST, 2, 20,			/* the last statistic, and one more */
	15, 0, 9, 0, 0, 0, 0, 0, 0, 0, 16, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0,
	STEP_WAIT, NUMBER(1000),
	STEP_HOST, 4,				/* start hinting */
	STEP_REQUEST, 3, 4, 2, 0, 0, 0, 9,
	STEP_REQUEST, 3, 4, 0, 0, 0, 0, 0,
	STEP_REQUEST, 4, 0, 9);			/* report free pages */
SCRIPT(pmem, STEP_REPEAT, 3, STEP_REQUEST, 0, 0, STEP_WAIT, 100);
SCRIPT(rng, STEP_REPEAT, 20, AT_ONCE | STEP_REQUEST, 32, STEP_WAIT, 100);
SCRIPT(vsock,
	STEP_REQUEST, GUEST_CALL, 0, 0, 100,
	STEP_REQUEST, GUEST_SEND, 0, 50,
	STEP_HOST, HOST_SEND, 0, 150);
/* clang-format on */

static struct bucket_config bytes = { 4096, 512, 100 }, ops = { 4, 0, 100 };
static struct limiter_config limits = { &bytes, &ops };
static char *layers[] = { "b", "c" };

#define DRIVE(...)                                                                       \
	{ DEVICE_DRIVE, &(struct drive_config){ "a", .path_on_host = "a", __VA_ARGS__ }, \
	  INPUT(block) }
#define ASYNC .io_engine = IO_ENGINE_ASYNC

const struct specimen specimens[] = {
	DRIVE(.cache_type = CACHE_WRITEBACK),
	DRIVE(.layers = { layers, 2 }),
	DRIVE(.layers = { layers, 1 }, .is_read_only = true, .rate_limiter = &limits),
	DRIVE(ASYNC, .layers = { layers, 2 }, .cache_type = CACHE_WRITEBACK),
	DRIVE(ASYNC, .is_read_only = true, .cache_type = CACHE_WRITEBACK, .rate_limiter = &limits),
	{ DEVICE_NET, &(struct net_config){ "a", "a" }, INPUT(net) },
	{ DEVICE_NET, &(struct net_config){ "a", "a", "06:00:00:00:00:01", 1500, &limits, &limits },
	  INPUT(net) },
	{ DEVICE_BALLOON, &(struct balloon_config){ 1, true, 1, true, true }, INPUT(balloon) },
	{ DEVICE_BALLOON, &(struct balloon_config){ .free_page_reporting = true }, INPUT(balloon) },
	{ DEVICE_PMEM, &(struct pmem_config){ "a", "a", .rate_limiter = &limits }, INPUT(pmem) },
	{ DEVICE_PMEM, &(struct pmem_config){ "a", "a", .read_only = true }, INPUT(pmem) },
	{ DEVICE_ENTROPY, &(struct entropy_config){ NULL }, INPUT(rng) },
	{ DEVICE_ENTROPY, &(struct entropy_config){ &limits }, INPUT(rng) },
	{ DEVICE_VSOCK, &(struct vsock_config){ 3, "a" }, INPUT(vsock) },
};

const size_t specimen_count = ARRAY_SIZE(specimens);
