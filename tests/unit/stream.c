#include "proto/stream.h"
#include "tests/unit/suites.h"

static struct stream_sender sender = STREAM_INIT;
static struct stream_receiver receiver = STREAM_INIT;
static struct channel near = { .message_max = 64 * KiB }, far = { .message_max = 64 * KiB };
static uint8_t data[3 * MiB];

/* Carries some bytes, so that a message is often left half delivered. */
static void transfer(struct channel *from, struct channel *to, size_t limit)
{
	const size_t len = min_u64(from->output.len, random_below(limit));
	struct message message;
	struct stream_header header;

	buffer_append(&to->input, from->output.bytes, len);
	buffer_consume(&from->output, len);
	while (channel_next(to, &message) > 0) {
		ck_assert(message_take(&message, &header, sizeof(header)));
		ck_assert_uint_eq(header.stream, 5);
		ck_assert(message.type == MESSAGE_STREAM_ACK ?
				  stream_take_ack(&sender, &header) :
				  stream_take_data(&receiver, &header, &message));
	}
}

static void produce(void)
{
	const size_t left = sizeof(data) - sender.ring.end;
	const size_t len = min_u64(min_u64(left, ring_room(&sender.ring)), random_below(90000));

	ck_assert(ring_append(&sender.ring, data + sender.ring.end, len));
	sender.ended = len == left;
}

static void consume(void)
{
	static uint8_t got[STREAM_WINDOW];
	struct iovec storage[2];
	struct iov_cursor kept = ring_peek(&receiver.ring, receiver.ring.start, storage);
	const size_t len = min_u64(kept.len, random_below(40000));

	ck_assert(iov_read(&kept, got, len));
	ck_assert(memcmp(got, data + receiver.ring.start, len) == 0);
	receiver.ring.start += len;
}

/* The channel is cut about once in so many steps. */
static const unsigned cut_periods[] = { 4, 20, 100 };

START_TEST(stream_outlives_its_channels)
{
	unsigned cuts = 0;

	random_fill(data, sizeof(data));
	for (int step = 0; step < 20000 && !stream_is_drained(&receiver); step++) {
		produce();
		stream_send(&sender, 5, &near);
		transfer(&near, &far, 100000);
		consume();
		stream_acknowledge(&receiver, 5, &far);
		transfer(&far, &near, 40);
		if (random_below(cut_periods[_i]) == 0) {
			channel_clear(&near);
			channel_clear(&far);
			stream_resume_sending(&sender);
			stream_resume_receiving(&receiver);
			cuts++;
		}
	}
	ck_assert_uint_gt(cuts, 0);
	ck_assert(stream_is_drained(&receiver));
	ck_assert_uint_eq(receiver.ring.start, sizeof(data));
}

static bool take(uint64_t position, size_t len, bool is_last)
{
	return stream_take_data(&receiver,
				&(struct stream_header){ .is_last = is_last, .position = position },
				&(struct message){ .bytes = data, .len = len });
}

START_TEST(lost_acknowledgement_is_sent_again)
{
	ck_assert(take(0, STREAM_WINDOW, false));
	receiver.ring.start = STREAM_WINDOW;
	for (int channel = 0; channel < 2; channel++) {
		stream_acknowledge(&receiver, 5, &far);
		stream_acknowledge(&receiver, 5, &far);
		ck_assert_uint_eq(far.output.len,
				  sizeof(struct message_header) + sizeof(struct stream_header));
		channel_clear(&far);
		stream_resume_receiving(&receiver);
	}
}

START_TEST(peer_that_breaks_the_rules_is_caught)
{
	ck_assert(!take(1, 1, false));
	ck_assert(!take(0, STREAM_WINDOW + 1, false));
	ck_assert(take(0, 10, false));
	ck_assert(take(5, 10, true));
	ck_assert(take(0, 15, true));
	ck_assert(!take(15, 1, false));
	ck_assert_uint_eq(receiver.ring.end, 15);

	ck_assert(ring_append(&sender.ring, data, 10));
	ck_assert(!stream_take_ack(&sender, &(struct stream_header){ .position = 11 }));
	ck_assert(stream_take_ack(&sender, &(struct stream_header){ .position = 10 }));
	ck_assert(stream_take_ack(&sender, &(struct stream_header){ .position = 3 }));
	ck_assert_uint_eq(sender.ring.start, 10);
}

void stream_tests(TCase *tests)
{
	add_table_test(tests, stream_outlives_its_channels, cut_periods);
	tcase_add_test(tests, lost_acknowledgement_is_sent_again);
	tcase_add_test(tests, peer_that_breaks_the_rules_is_caught);
}
