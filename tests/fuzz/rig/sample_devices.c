#include "tests/fuzz/rig/sample_devices.h"

#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/peer_fs.h"
#include "tests/fuzz/rig/peer_vsock.h"

#define SCRIPT(name, ...) static const uint8_t name[] = { START, __VA_ARGS__ }
#define INPUT(script) { script, sizeof(script) }

/* The bytes are what each peer_*.c takes, in its order. */
enum { READ, WRITE, FLUSH, GET_ID, DISCARD };
#define CHECKED(type, sector, count) STEP_REQUEST, 0, type, sector, count
#define UNCHECKED(type, sector, count) STEP_REQUEST, 0x80, type, sector, count
#define TRUNCATE(sectors) STEP_HOST, 3, sectors

#define OFFER_BUFFER(len) STEP_REQUEST, 0, len
#define SEND_FRAME(len) STEP_REQUEST, 1, len
#define FRAME_ARRIVES(len) STEP_HOST, 0, len
#define MAC 6, 0, 0, 0, 0, 1
#define ASK_ARP(...)                                                                        \
	STEP_REQUEST, 2, 42, MAC, MAC, 8, 6, 0, 1, 8, 0, 6, 4, 0, 1, MAC, 10, 0, 0, 2, MAC, \
		__VA_ARGS__

#define INFLATE(a, b, c, d) STEP_REQUEST, 0, 16, a, b, c, d, 0
#define STATISTIC(tag) tag, 0, 9, 0, 0, 0, 0, 0, 0, 0
#define STATISTICS(a, b) STEP_REQUEST, 2, 20, STATISTIC(a), STATISTIC(b), 0
#define START_HINTING STEP_HOST, 4
#define HINT(id, kib) STEP_REQUEST, 3, 4, id, 0, 0, 0, kib
#define REPORT(kib) STEP_REQUEST, 4, 0, kib

#define ASK(queue, len, room) STEP_REQUEST, queue, len, room
#define SERVER(...) STEP_HOST, __VA_ARGS__

/* clang-format off */
SCRIPT(block,
	CHECKED(WRITE, 62, 4), CHECKED(DISCARD, 63, 2), CHECKED(FLUSH, 0, 0),
	STEP_SNAPSHOT, true,
	CHECKED(READ, 55, 40), CHECKED(GET_ID, 0, 1),
	AT_ONCE | UNCHECKED(READ, 0, 100), TRUNCATE(70),
	AFTER_A_TURN | UNCHECKED(WRITE, 0, 8), STEP_SNAPSHOT, false,
	AFTER_A_TURN | UNCHECKED(WRITE, 0, 8), START);
SCRIPT(net,
	STEP_REPEAT, 3, OFFER_BUFFER(100), FRAME_ARRIVES(150),
	STEP_REPEAT, 70, AT_ONCE | SEND_FRAME(80),
	ASK_ARP(169, 254, 169, 254));
SCRIPT(balloon,
	INFLATE(1, 2, 5, 4), STATISTICS(15, 16), STEP_WAIT, NUMBER(1000),
	START_HINTING, HINT(2, 9), HINT(0, 0), REPORT(9));
SCRIPT(pmem, STEP_REPEAT, 3, STEP_REQUEST, 0, 0, STEP_WAIT, 100);
SCRIPT(rng, STEP_REPEAT, 20, AT_ONCE | STEP_REQUEST, 32, STEP_WAIT, 100);
SCRIPT(vsock,
	STEP_REQUEST, GUEST_CALL, 0, 0, 100,
	STEP_REQUEST, GUEST_SEND, 0, 50,
	STEP_HOST, HOST_SEND, 0, 150);
SCRIPT(fs,
	ASK(1, 40, NUMBER(900)), ASK(0, 48, 0), ASK(1, 40, 16), ASK(1, NUMBER(9000), 24),
	SERVER(SERVER_READ), SERVER(SERVER_REPLY, 0, NUMBER(800), NUMBER(784)),
	SERVER(SERVER_WRITE, 9), AT_ONCE | SERVER(SERVER_WRITE, 0), STEP_SNAPSHOT, true,
	SERVER(SERVER_READ), SERVER(SERVER_FORGE, 7, 0, 0, 0), SERVER(SERVER_WRITE, 0),
	SERVER(SERVER_NEW), STEP_REPEAT, 70, AT_ONCE | ASK(1, 0, 16));
/* clang-format on */

static struct bucket_config bytes = { .size = 4096, .one_time_burst = 512, .refill_time = 100 },
			    ops = { .size = 4, .refill_time = 100 };
static struct limiter_config limits = { .bandwidth = &bytes, .ops = &ops };
static char *layers[] = { "b", "c" };

#define DRIVE(...)                                                                     \
	{ DEVICE_DRIVE,                                                                \
	  &(struct drive_config){ .drive_id = "a", .path_on_host = "a", __VA_ARGS__ }, \
	  INPUT(block) }
#define ASYNC .io_engine = IO_ENGINE_ASYNC

const struct sample_device sample_devices[] = {
	DRIVE(.cache_type = CACHE_WRITEBACK),
	DRIVE(.layers = { layers, 2 }),
	DRIVE(.layers = { layers, 1 }, .is_read_only = true, .rate_limiter = &limits),
	DRIVE(ASYNC, .layers = { layers, 2 }, .cache_type = CACHE_WRITEBACK),
	DRIVE(ASYNC, .is_read_only = true, .cache_type = CACHE_WRITEBACK, .rate_limiter = &limits),
	{ DEVICE_NET, &(struct net_config){ .iface_id = "a", .host_dev_name = "a" }, INPUT(net) },
	{ DEVICE_NET,
	  &(struct net_config){ .iface_id = "a",
				.host_dev_name = "a",
				.guest_mac = "06:00:00:00:00:01",
				.mtu = 1500,
				.rx_rate_limiter = &limits,
				.tx_rate_limiter = &limits },
	  INPUT(net) },
	{ DEVICE_BALLOON,
	  &(struct balloon_config){ .amount_mib = 1,
				    .deflate_on_oom = true,
				    .stats_polling_interval_s = 1,
				    .free_page_hinting = true,
				    .free_page_reporting = true },
	  INPUT(balloon) },
	{ DEVICE_BALLOON, &(struct balloon_config){ .free_page_reporting = true }, INPUT(balloon) },
	{ DEVICE_PMEM,
	  &(struct pmem_config){ .id = "a", .path_on_host = "a", .rate_limiter = &limits },
	  INPUT(pmem) },
	{ DEVICE_PMEM, &(struct pmem_config){ .id = "a", .path_on_host = "a", .read_only = true },
	  INPUT(pmem) },
	{ DEVICE_ENTROPY, &(struct entropy_config){ 0 }, INPUT(rng) },
	{ DEVICE_ENTROPY, &(struct entropy_config){ .rate_limiter = &limits }, INPUT(rng) },
	{ DEVICE_VSOCK, &(struct vsock_config){ .guest_cid = 3, .uds_path = "a" }, INPUT(vsock) },
	{ DEVICE_FS, &(struct fs_config){ .tag = "a" }, INPUT(fs) },
};

const size_t sample_device_count = ARRAY_SIZE(sample_devices);
