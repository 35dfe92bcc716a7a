#include "tests/unit/vsock_guest.h"

#include "devices/vsock/vsock.h"

struct vsock_guest guest;

static void plug(void)
{
	const struct vsock_config config = { .guest_cid = GUEST_CID, .uds_path = SOCKET_PATH };

	driver_plug(&guest.driver, vsock_create(&config, NULL, NULL, &last_error));
}

void guest_setup(void)
{
	board_setup();
	guest.header = (struct virtio_vsock_hdr){
		.src_cid = GUEST_CID,
		.dst_cid = 2,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.buf_alloc = 64 * KiB,
	};
	guest.got = board_alloc(sizeof(*guest.got) + RX_PAYLOAD_MAX);
	plug();
	driver_start(&guest.driver, MODERN | EVENT_IDX);
}

void guest_teardown(void)
{
	driver_unplug(&guest.driver);
	board_teardown();
}

void guest_replace_device(void)
{
	driver_unplug(&guest.driver);
	ck_assert_int_eq(unlink(SOCKET_PATH), 0);
	plug();
}

void guest_send(uint16_t op, uint32_t flags, const void *payload, uint32_t len)
{
	struct virtio_vsock_hdr *packet = board_alloc(sizeof(*packet) + len);
	const uint32_t size = sizeof(*packet) + len, cut = random_below(sizeof(*packet) + 1);
	/* The device may assume nothing about where a descriptor ends. */
	const struct part parts[] = { { packet, cut }, { (uint8_t *)packet + cut, size - cut } };

	*packet = guest.header;
	packet->op = op;
	packet->flags = flags;
	packet->len = len;
	memcpy(packet + 1, payload, len);
	driver_submit(&guest.driver, TX, parts, ARRAY_SIZE(parts));
	board_settle();
}

bool guest_receive(void)
{
	struct driver_queue *q = &guest.driver.queues[RX];
	const struct part room = { .bytes = guest.got,
				   .len = sizeof(*guest.got) + RX_PAYLOAD_MAX,
				   .is_writable = true };
	struct vring_used_elem used;

	if (q->ring.avail->idx == q->next_used)
		driver_submit(&guest.driver, RX, &room, 1);
	board_settle();
	if (!queue_take(q, &used))
		return false;
	ck_assert_uint_eq(used.len, sizeof(*guest.got) + guest.got->len);
	ck_assert_uint_eq(guest.got->src_cid, 2);
	ck_assert_uint_eq(guest.got->dst_cid, GUEST_CID);
	return true;
}

void guest_expect(uint16_t op, uint32_t flags, const char *payload)
{
	ck_assert_msg(guest_receive(), "no packet of type %u came", op);
	ck_assert_uint_eq(guest.got->op, op);
	ck_assert_uint_eq(guest.got->flags, flags);
	ck_assert_uint_eq(guest.got->src_port, guest.header.dst_port);
	ck_assert_uint_eq(guest.got->dst_port, guest.header.src_port);
	ck_assert_uint_eq(guest.got->len, strlen(payload));
	ck_assert_mem_eq(guest.got + 1, payload, strlen(payload));
}
