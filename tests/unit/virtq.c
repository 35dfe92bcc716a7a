#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define SIZE 8
#define TABLE MiB /* where an indirect table goes */
#define DATA (2 * MiB)

enum { NEXT = VRING_DESC_F_NEXT, WRITE = VRING_DESC_F_WRITE, LINK = VRING_DESC_F_INDIRECT };

static struct driver_queue guest;
static struct virtq q;
static struct virtq_chain chain;

static void activate(uint64_t features, uint16_t first_index)
{
	queue_init(&guest, SIZE);
	guest.ring.avail->idx = guest.ring.used->idx = guest.next_used = first_index;
	q = (struct virtq){
		.size = SIZE,
		.desc_address = address_of(guest.ring.desc),
		.avail_address = address_of(guest.ring.avail),
		.used_address = address_of(guest.ring.used),
		.next_avail = first_index,
		.next_used = first_index,
	};
	ck_assert(virtq_activate(&q, &board.memory, features));
}

static uint16_t complete_one(void)
{
	uint16_t head = queue_add(
		&guest,
		&(struct part){ .bytes = board.memory.host + DATA, .len = 4, .is_writable = true },
		1);

	ck_assert(virtq_pop(&q, &chain));
	virtq_push(&q, chain.head, 3);
	return head;
}

static void expect_fault(const char *words)
{
	ck_assert(!virtq_pop(&q, &chain));
	ck_assert_msg(q.fault && strstr(q.fault, words), "the fault is '%s'", q.fault ?: "");
}

static const struct {
	uint32_t size;
	uint64_t desc, avail, used;
	const char *fault;
} geometries[] = {
	{ 1, 0, 0, 0, NULL },
	{ 256, RAM_SIZE - 4096, RAM_SIZE - 518, RAM_SIZE - 2056, NULL },
	{ 0, 0, 0, 0, "size" },
	{ 3, 0, 0, 0, "size" },
	{ 512, 0, 0, 0, "size" },
	{ 0x10008, 0, 0, 0, "size" },
	{ 8, 8, 0, 0, "misaligned" },
	{ 8, 0, 1, 0, "misaligned" },
	{ 8, 0, 0, 2, "misaligned" },
	{ 256, RAM_SIZE - 4080, 0, 0, "outside RAM" },
	{ 256, 0, RAM_SIZE - 516, 0, "outside RAM" }, /* by its event index alone */
	{ 256, 0, 0, RAM_SIZE - 2052, "outside RAM" },
	{ 8, UINT64_MAX - 15, 0, 0, "outside RAM" },
};

START_TEST(geometry_is_checked)
{
	q = (struct virtq){ .size = geometries[_i].size,
			    .desc_address = geometries[_i].desc,
			    .avail_address = geometries[_i].avail,
			    .used_address = geometries[_i].used };
	ck_assert_int_eq(virtq_activate(&q, &board.memory, 0), !geometries[_i].fault);
	if (geometries[_i].fault)
		expect_fault(geometries[_i].fault);
}

static const struct {
	const char *fault;
	struct vring_desc direct[2], indirect[2];
} bad_chains[] = {
	{ "out of range", { { DATA, 1, NEXT, SIZE } } },
	{ "loops", { { DATA, 1, NEXT, 0 } } },
	{ "loops", { { DATA, 0, NEXT, 1 }, { DATA, 0, NEXT, 0 } } },
	{ "follows a writable", { { DATA, 1, WRITE | NEXT, 1 }, { DATA, 1 } } },
	{ "outside RAM", { { RAM_SIZE - 1, 2 } } },
	{ "outside RAM", { { UINT64_MAX, 2, WRITE } } },
	{ "4 GiB", { { 0, RAM_SIZE, NEXT, 0 } } },
	{ "out of range", { { TABLE, 0, LINK } } },
	{ "indirect", { { TABLE, 17, LINK } } },
	{ "indirect", { { TABLE + 1, 16, LINK } } },
	{ "indirect", { { RAM_SIZE - 16, 32, LINK } } },
	{ "indirect", { { TABLE, 16, LINK | NEXT, 1 } } },
	{ "indirect", { { TABLE, 16, LINK } }, { { TABLE, 16, LINK } } },
	{ "out of range", { { TABLE, 32, LINK } }, { { DATA, 1, NEXT, 2 } } },
	{ "loops", { { TABLE, 32, LINK } }, { { DATA, 1, NEXT, 1 }, { DATA, 1, NEXT, 0 } } },
	{ "follows a writable",
	  { { DATA, 1, WRITE | NEXT, 1 }, { TABLE, 16, LINK } },
	  { { DATA, 1 } } },
};

START_TEST(bad_chain_stops_the_queue)
{
	activate(INDIRECT, 0);
	memcpy(guest.ring.desc, bad_chains[_i].direct, sizeof(bad_chains[_i].direct));
	memcpy(board.memory.host + TABLE, bad_chains[_i].indirect, sizeof(bad_chains[_i].indirect));
	queue_offer(&guest, 0);
	expect_fault(bad_chains[_i].fault);

	guest.ring.desc[0] = (struct vring_desc){ DATA, 1 };
	expect_fault(bad_chains[_i].fault);
}

START_TEST(bad_indices_stop_the_queue)
{
	activate(0, 0);
	queue_offer(&guest, SIZE);
	expect_fault("out of range");

	activate(0, 0);
	guest.ring.avail->idx = SIZE;
	ck_assert(virtq_pop(&q, &chain));
	guest.ring.avail->idx = SIZE + 2;
	expect_fault("more chains");

	activate(0, 5);
	guest.ring.avail->idx = 4;
	expect_fault("more chains");
}

static void offer_indirect(uint16_t count)
{
	struct vring_desc *table = (void *)(board.memory.host + TABLE);

	for (uint16_t i = 0; i < count; i++)
		table[i] = (struct vring_desc){ DATA + i, 1, i + 1 < count ? NEXT : WRITE, i + 1 };
	guest.ring.desc[0] = (struct vring_desc){ TABLE, count * sizeof(*table), LINK };
	queue_offer(&guest, 0);
}

START_TEST(indirect_table_is_bounded_and_negotiated)
{
	activate(INDIRECT, 0);
	offer_indirect(VIRTQ_SIZE_MAX);
	ck_assert(virtq_pop(&q, &chain));
	ck_assert_uint_eq(chain.readable.len, VIRTQ_SIZE_MAX - 1);
	ck_assert_int_eq(chain.writable.count, 1);
	ck_assert_ptr_eq(chain.writable.iov->iov_base,
			 board.memory.host + DATA + VIRTQ_SIZE_MAX - 1);
	offer_indirect(VIRTQ_SIZE_MAX + 1);
	expect_fault("too long");

	activate(0, 0);
	offer_indirect(1);
	expect_fault("indirect");
}

START_TEST(indices_wrap_at_16_bits)
{
	struct vring_used_elem used;

	activate(EVENT_IDX, UINT16_MAX - SIZE);
	vring_used_event(&guest.ring) = guest.next_used;
	for (int i = 0; i < 3 * SIZE; i++) {
		uint16_t head = complete_one();

		ck_assert(virtq_wants_interrupt(&q));
		ck_assert(queue_take(&guest, &used));
		ck_assert_uint_eq(used.id, head);
		ck_assert_uint_eq(used.len, 3);
	}
	ck_assert_uint_eq(guest.ring.used->idx, 2 * SIZE - 1);
}

START_TEST(event_index_suppresses_interrupts)
{
	activate(EVENT_IDX, UINT16_MAX - 1);
	guest.ring.avail->flags = VRING_AVAIL_F_NO_INTERRUPT; /* must be ignored */
	vring_used_event(&guest.ring) = 0;
	for (int i = 0; i < 5; i++) {
		complete_one();
		ck_assert_int_eq(virtq_wants_interrupt(&q), i == 2);
	}
	vring_used_event(&guest.ring) = 4;
	for (int i = 0; i < 3; i++)
		complete_one();
	ck_assert(virtq_wants_interrupt(&q));
	ck_assert(!virtq_wants_interrupt(&q));
}

START_TEST(event_index_asks_for_a_notification_only_when_empty)
{
	activate(EVENT_IDX, 0);
	complete_one();
	complete_one();
	ck_assert_uint_eq(vring_avail_event(&guest.ring), 0);
	ck_assert(!virtq_pop(&q, &chain));
	ck_assert_uint_eq(vring_avail_event(&guest.ring), 2);
}

START_TEST(flag_suppresses_interrupts_without_event_index)
{
	activate(0, 0);
	vring_used_event(&guest.ring) = 100;
	complete_one();
	ck_assert(virtq_wants_interrupt(&q));
	guest.ring.avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
	complete_one();
	ck_assert(!virtq_wants_interrupt(&q));
	ck_assert(!virtq_pop(&q, &chain));
	ck_assert_uint_eq(vring_avail_event(&guest.ring), 0);
}

void virtq_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, board_setup, board_teardown);
	add_table_test(tests, geometry_is_checked, geometries);
	add_table_test(tests, bad_chain_stops_the_queue, bad_chains);
	tcase_add_test(tests, bad_indices_stop_the_queue);
	tcase_add_test(tests, indirect_table_is_bounded_and_negotiated);
	tcase_add_test(tests, indices_wrap_at_16_bits);
	tcase_add_test(tests, event_index_suppresses_interrupts);
	tcase_add_test(tests, event_index_asks_for_a_notification_only_when_empty);
	tcase_add_test(tests, flag_suppresses_interrupts_without_event_index);
}
