#include <linux/serial_reg.h>

#include "devices/platform/serial.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

static struct serial serial;
static int irq_fd, input[2], output[2];

#define assert_register(offset, value) ck_assert_uint_eq(serial_read(&serial, offset), value)
#define IDLE (UART_LSR_TEMT | UART_LSR_THRE)

static void setup(void)
{
	board_setup();
	ck_assert_int_eq(pipe2(input, O_NONBLOCK), 0);
	ck_assert_int_eq(pipe2(output, O_NONBLOCK), 0);
	irq_fd = event_create();
	serial_init(&serial, irq_fd, output[1]);
	assert_ok(serial_attach_input(&serial, &board.io_loop, input[0], &last_error));
}

static void type(const char *text)
{
	put_text(input[1], text);
	board_settle();
}

static int visit(struct buffer *state, bool loading)
{
	struct visitor v = { .loading = loading, .body = state, .e = &last_error };

	if (loading)
		serial_init(&serial, irq_fd, output[1]);
	serial_visit(&v, &serial);
	return visit_finish(&v);
}

START_TEST(registers_hold_their_values)
{
	static const uint8_t at_reset[] = { 0, 0, UART_IIR_NO_INT, 0x03, 0x08, IDLE, 0xb0, 0 };
	static const uint8_t all_set[] = { 0xff, 0xff, 0xc2, 0xff, 0x1f, IDLE, 0xf0, 0xff };

	for (unsigned i = 0; i < SERIAL_REGISTERS; i++)
		assert_register(i, at_reset[i]);
	serial_write(&serial, UART_IER, 0xff);
	for (unsigned i = SERIAL_REGISTERS; i-- > 0;)
		serial_write(&serial, i, 0xff);
	for (unsigned i = 0; i < SERIAL_REGISTERS; i++)
		assert_register(i, all_set[i]);
	serial_write(&serial, UART_LCR, 0);
	assert_register(UART_IER, 0x0f);
	assert_register(UART_RX, 0);
	expect_silence(output[0]);
}

START_TEST(loopback_is_cut_off_from_the_host)
{
	serial_write(&serial, UART_MCR, UART_MCR_LOOP | UART_MCR_RTS);
	assert_register(UART_MSR, UART_MSR_CTS);
	type("h");
	for (int i = 0; i < 2 * SERIAL_FIFO_SIZE; i++)
		serial_write(&serial, UART_TX, i);
	for (int i = 0; i < SERIAL_FIFO_SIZE; i++)
		assert_register(UART_RX, i);
	assert_register(UART_LSR, IDLE);
	expect_silence(output[0]);

	serial_write(&serial, UART_MCR, 0);
	board_settle();
	assert_register(UART_RX, 'h');
}

START_TEST(interrupts_follow_their_enables_and_priority)
{
	type("a");
	ck_assert(!event_fired(irq_fd));
	serial_write(&serial, UART_IER, UART_IER_RDI | UART_IER_THRI);
	ck_assert(event_fired(irq_fd));
	assert_register(UART_IIR, UART_IIR_RDI);
	assert_register(UART_RX, 'a');
	assert_register(UART_IIR, UART_IIR_THRI);
	assert_register(UART_IIR, UART_IIR_NO_INT);
	ck_assert(!event_fired(irq_fd));

	serial_write(&serial, UART_TX, 'b');
	ck_assert(event_fired(irq_fd));
	expect_text(output[0], "b");
	assert_register(UART_IIR, UART_IIR_THRI);
	type("c");
	ck_assert(event_fired(irq_fd));
}

START_TEST(input_waits_for_the_guest_and_may_end)
{
	uint8_t bytes[1000];

	random_fill(bytes, sizeof(bytes));
	ck_assert_int_eq(write_all(input[1], bytes, sizeof(bytes)), 0);
	close(input[1]);
	for (size_t i = 0; i < sizeof(bytes); i++) {
		board_settle();
		assert_register(UART_LSR, IDLE | UART_LSR_DR);
		assert_register(UART_RX, bytes[i]);
	}
	board_settle();
	assert_register(UART_LSR, IDLE);
}

START_TEST(full_pipe_drops_output)
{
	char page[4096];
	const int capacity = fcntl(output[1], F_SETPIPE_SZ, (int)sizeof(page));
	int kept = 0;

	for (int i = 0; i < capacity + 100; i++)
		serial_write(&serial, UART_TX, 'x');
	assert_register(UART_LSR, IDLE);
	for (ssize_t got; (got = read(output[0], page, sizeof(page))) > 0;)
		kept += got;
	ck_assert_int_eq(kept, capacity);
	serial_write(&serial, UART_TX, 'y');
	expect_text(output[0], "y");
}

START_TEST(state_survives_a_round_trip)
{
	static const uint8_t written[] = { [UART_IER] = 1, 1, 0x1b, 0x0b, [UART_SCR] = 0x5a };
	static const uint8_t read_back[] = { 'a', 1, 0xc4, 0x1b, 0x0b, IDLE | 1, 0xb0, 0x5a };
	scoped_buffer state = { 0 };

	serial_write(&serial, UART_LCR, UART_LCR_DLAB);
	serial_write(&serial, UART_DLL, 3);
	serial_write(&serial, UART_DLM, 4);
	for (unsigned i = UART_SCR; i > UART_TX; i--)
		serial_write(&serial, i, written[i]);
	type("ab");
	ck_assert(event_fired(irq_fd));
	assert_ok(visit(&state, false));
	assert_ok(visit(&state, true));
	ck_assert(event_fired(irq_fd));
	for (unsigned i = 0; i < SERIAL_REGISTERS; i++)
		assert_register(i, read_back[i]);
	assert_register(UART_RX, 'b');
	serial_write(&serial, UART_LCR, UART_LCR_DLAB);
	assert_register(UART_DLL, 3);
	assert_register(UART_DLM, 4);
}

START_TEST(overfull_fifo_is_refused)
{
	const size_t section_len_at = 4, fifo_len_at = 16;
	scoped_buffer state = { 0 };

	assert_ok(visit(&state, false));
	for (int len = 1; len <= SERIAL_FIFO_SIZE + 1; len++) {
		assert_ok(visit(&state, true));
		buffer_append_u8(&state, 'x');
		state.bytes[section_len_at]++;
		state.bytes[fifo_len_at]++;
	}
	assert_fails(visit(&state, true), "the FIFO is overfull");
}

void serial_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, board_teardown);
	tcase_add_test(tests, registers_hold_their_values);
	tcase_add_test(tests, loopback_is_cut_off_from_the_host);
	tcase_add_test(tests, interrupts_follow_their_enables_and_priority);
	tcase_add_test(tests, input_waits_for_the_guest_and_may_end);
	tcase_add_test(tests, full_pipe_drops_output);
	tcase_add_test(tests, state_survives_a_round_trip);
	tcase_add_test(tests, overfull_fifo_is_refused);
}
