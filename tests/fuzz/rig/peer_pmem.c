#include <linux/virtio_pmem.h>

#include "devices/memory/pmem.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

static const char content[] = "a file that is shorter than its window";
static struct pmem_config pmem;
static struct passed_fds file;

static void open_file(const void *config)
{
	pmem = *(const struct pmem_config *)config;
	pmem.path_on_host = "fd:0";
	file = (struct passed_fds){ .fds = { file_holding(content, sizeof(content)) }, .count = 1 };
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return pmem_create(&pmem, &file, replaced, &last_error);
}

static void attached(void)
{
	const struct guest_region *window = &driver.dev->window;

	require(memcmp(window->host, content, sizeof(content)) == 0);
	require(window->host[window->size - 1] == 0);
}

static void request(struct input *in)
{
	const struct virtio_pmem_req flush[2] = { { take_u8(in) % 2 } };
	const uint8_t flaw = take_u8(in);

	driver_offer(0, flush, (sizeof(flush[0]) + flaw) % sizeof(flush),
		     (sizeof(struct virtio_pmem_resp) + flaw / 8) % 8);
}

static void answered(unsigned queue, const struct answer *answer)
{
	const size_t len = sizeof(struct virtio_pmem_resp);

	require(answer->written == (answer->len < len ? 0 : len));
}

static void act_as_host(struct input *in)
{
	static struct limits limits;
	const struct pmem_patch patch = { .rate_limiter = take_limits(in, &limits,
								      &pmem.rate_limiter) };

	require_ok(pmem_update(driver.dev, &patch, &last_error));
}

static void close_file(void)
{
	require(file_size(file.fds[0]) == sizeof(content));
	passed_fds_close(&file);
}

const struct peer pmem_peer = {
	.open = open_file,
	.create = create,
	.request = request,
	.answered_queues = BIT(0),
	.attached = attached,
	.answered = answered,
	.act_as_host = act_as_host,
	.close = close_file,
};
