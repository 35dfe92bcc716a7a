/* A drive, beside a model of what it should hold. */
#include <linux/virtio_blk.h>

#include "devices/block/block.h"
#include "devices/block/disk.h"
#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

#define SECTORS 136 /* a layer's bitmap then has three words */
#define LAYERS_MAX 2

static char *refs[1 + LAYERS_MAX] = { "fd:0", "fd:1", "fd:2" };
static struct drive_config drive;
static struct passed_fds files;
static uint64_t sizes[1 + LAYERS_MAX];

static uint8_t base[SECTORS][SECTOR_SIZE], model[SECTORS][SECTOR_SIZE];
static bool model_holds;

/* Each layer gets a run of sectors that overlaps the next one's. */
static void add_layer(void)
{
	const uint64_t first = 50 + 10 * ++drive.layers.count, count = 15;
	struct iovec iov = { memset(model[first], -(int)first, count * SECTOR_SIZE),
			     count * SECTOR_SIZE };
	struct disk_job job = { .data = { .iov = &iov, .count = 1, .len = iov.iov_len },
				.sector = first,
				.writes = true };
	struct disk disk;

	files.fds[files.count++] = file_holding("", 0);
	require_ok(disk_open(&disk, &drive, &files, &last_error));
	require_ok(disk_run_job(&disk, &job));
	disk_close(&disk);
}

static void open_files(const void *config)
{
	const struct drive_config *wanted = config;

	for (unsigned i = 0; i < SECTORS; i++)
		memset(base[i], (int)i + 1, SECTOR_SIZE);
	memcpy(model, base, sizeof(model));
	model_holds = true;
	files = (struct passed_fds){ .fds = { file_holding(base, sizeof(base)) }, .count = 1 };
	drive = *wanted;
	drive.path_on_host = refs[0];
	drive.layers = (struct field_list){ .items = refs + 1, .count = 0 };
	drive.is_read_only = false;
	while (drive.layers.count < min_u64(wanted->layers.count, LAYERS_MAX))
		add_layer();
	drive.is_read_only = wanted->is_read_only;
	for (size_t i = 0; i < files.count; i++)
		sizes[i] = file_size(files.fds[i]);
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return block_create(&drive, &files, replaced, &last_error);
}

struct request {
	struct virtio_blk_outhdr header;
	union {
		struct virtio_blk_discard_write_zeroes range;
		uint8_t data[SECTORS * SECTOR_SIZE];
	};
};

static bool zeroes(uint32_t type)
{
	return type == VIRTIO_BLK_T_DISCARD || type == VIRTIO_BLK_T_WRITE_ZEROES;
}

static void check_answer(const struct request *request, uint64_t count, const struct answer *answer)
{
	const uint32_t type = request->header.type;
	const uint64_t sector = request->header.sector, len = count * SECTOR_SIZE;
	const bool succeeded = answer->bytes[answer->len - 1] == VIRTIO_BLK_S_OK;
	const bool may_succeed = range_fits(sector, count, SECTORS) &&
				 (type == VIRTIO_BLK_T_IN || !drive.is_read_only);

	if (type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_OUT)
		require(succeeded == may_succeed);
	else if (zeroes(type))
		require(!succeeded || may_succeed);
	if (!succeeded || !len)
		return;
	if (type == VIRTIO_BLK_T_IN)
		require(answer->written == len + 1 &&
			(!model_holds || memcmp(answer->bytes, model[sector], len) == 0));
	else if (type == VIRTIO_BLK_T_OUT)
		memcpy(model[sector], request->data, len);
	else if (zeroes(type))
		memset(model[sector], 0, len);
}

static const uint32_t types[] = {
	VIRTIO_BLK_T_IN,      VIRTIO_BLK_T_OUT,		 VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_GET_ID,
	VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_WRITE_ZEROES, UINT32_MAX,
};

/* A request that is alone in the queue and is waited for has a known outcome. */
static void request(struct input *in)
{
	static struct request request;
	const uint8_t manner = take_u8(in);
	const uint32_t type = take_one_of(in, types);
	const uint64_t sector = take_number(in);
	const uint32_t count = take_number(in) % (zeroes(type) ? BIT(32) : SECTORS + 1);
	const bool is_flawed = manner >= 0xe0;
	const bool is_judged = manner < 0x80 && !driver.queues[0].pending;
	size_t len = sizeof(request.header), room = 1;

	request.header = (struct virtio_blk_outhdr){ .type = type, .sector = sector };
	request.range = (typeof(request.range)){ sector, count, manner % 4 };
	if (type == VIRTIO_BLK_T_OUT) {
		memset(request.data, manner, count * SECTOR_SIZE);
		len += count * SECTOR_SIZE;
	} else if (zeroes(type)) {
		len += sizeof(request.range);
	} else if (type != VIRTIO_BLK_T_FLUSH) {
		room += count * SECTOR_SIZE;
	}
	if (is_flawed) {
		len = take_number(in) % sizeof(request);
		room = take_number(in);
	}
	if (!driver_offer(0, &request, len, room))
		return;
	if (is_judged)
		session_settle();

	const struct answer *answer = is_judged ? driver_take(0) : NULL;
	if (answer && !faults_have_struck())
		check_answer(&request, count, answer);
	else if (type == VIRTIO_BLK_T_OUT || zeroes(type))
		model_holds = false;
}

/* The file is short for as long as the requests that are waiting take. */
static void truncate_briefly(uint64_t sectors)
{
	const size_t top = files.count - 1;

	if (drive.is_read_only)
		return;
	model_holds = false;
	require_ok(ftruncate(files.fds[top], (off_t)(sizes[top] - sectors * SECTOR_SIZE)));
	session_settle();
	require_ok(ftruncate(files.fds[top], (off_t)sizes[top]));
}

static void update(unsigned choice, struct input *in)
{
	static struct limits limits;
	const struct drive_patch patch = {
		.path_on_host = choice ? refs[0] : NULL,
		.rate_limiter = choice ? NULL : take_limits(in, &limits, &drive.rate_limiter),
	};
	const bool must_fail = choice == 2; /* for want of its files */

	require(accepted(block_update(driver.dev, &drive, &patch, must_fail ? NULL : &files,
				      &last_error)) == !must_fail);
}

static void act_as_host(struct input *in)
{
	const unsigned choice = take_u8(in) % 4;

	if (choice == 3)
		truncate_briefly(take_u8(in) % SECTORS);
	else
		update(choice, in);
}

static void close_files(void)
{
	if (drive.is_read_only || drive.layers.count) {
		require_ok(pread_all(files.fds[0], model, sizeof(model), 0));
		require(memcmp(model, base, sizeof(base)) == 0);
	}
	for (size_t i = 0; i < files.count; i++)
		require(file_size(files.fds[i]) == sizes[i]);
	passed_fds_close(&files);
}

const struct peer block_peer = {
	.open = open_files,
	.create = create,
	.request = request,
	.answered_queues = BIT(0),
	.act_as_host = act_as_host,
	.close = close_files,
};
