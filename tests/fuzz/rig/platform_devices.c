#include "tests/fuzz/rig/platform_devices.h"

#include <linux/serial_reg.h>
#include <sys/socket.h>

#include "devices/platform/i8042.h"
#include "devices/platform/pit.h"
#include "devices/platform/serial.h"
#include "snapshot/state_file.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/fuzz.h"

#define STEPS_MAX 400
#define TURNS_MAX 100

/* On the heap, so that ASan sees past their ends. */
static struct serial *serial;
static struct i8042 *keyboard;
static struct pit *pit;

static struct loop loop;
static int irq_fd, console[2];

/* The host types a count, which the guest must read with no gap. */
static uint8_t next_typed, next_read;
static bool fifo_is_known;

static void create(void)
{
	serial = xzalloc(sizeof(*serial));
	keyboard = xzalloc(sizeof(*keyboard));
	pit = xzalloc(sizeof(*pit));
	pit_init(pit);
	require_ok(pit_attach(pit, &loop, irq_fd, &last_error));
	serial_init(serial, irq_fd, console[0]);
	i8042_init(keyboard, irq_fd);
	require_ok(serial_attach_input(serial, &loop, console[0], &last_error));
}

static void destroy(void)
{
	serial_detach_input(serial);
	pit_detach(pit);
	free(pit);
	free(serial);
	free(keyboard);
}

void ports_begin(void)
{
	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, console));
	require_ok(loop_init(&loop, &last_error));
	irq_fd = event_create();
	next_typed = next_read = 0;
	fifo_is_known = true;
	create();
}

void ports_visit(struct visitor *v)
{
	pit_visit(v, pit);
	i8042_visit(v, keyboard);
	serial_visit(v, serial);
	fifo_is_known &= !v->loading;
}

static void snapshot(void)
{
	const struct visitor saver = { .version = STATE_VERSION, .e = &last_error };
	scoped_buffer state = { 0 };
	scoped_buffer again = { 0 };
	struct visitor save = saver, load = saver, save_again = saver;
	const bool was_known = fifo_is_known;

	save.body = load.body = &state;
	save_again.body = &again;
	load.loading = true;
	ports_visit(&save);
	destroy();
	create();
	ports_visit(&load);
	require_ok(visit_finish(&load));
	ports_visit(&save_again);
	require(again.len == state.len && memcmp(again.bytes, state.bytes, state.len) == 0);
	fifo_is_known = was_known;
}

static void read_uart(struct input *in)
{
	const uint8_t choice = take_u8(in), offset = choice % SERIAL_REGISTERS;

	for (int count = 0; count <= choice / SERIAL_REGISTERS * 3; count++) {
		const bool gives_data = offset == UART_RX &&
					!(serial_read(serial, UART_LCR) & UART_LCR_DLAB) &&
					(serial_read(serial, UART_LSR) & UART_LSR_DR);
		const uint8_t value = serial_read(serial, offset);

		if (gives_data && fifo_is_known)
			require(value == next_read++);
	}
}

static void write_uart(struct input *in)
{
	const uint8_t offset = take_u8(in) % SERIAL_REGISTERS, value = take_u8(in);
	const bool sends = offset == UART_TX && !(serial_read(serial, UART_LCR) & UART_LCR_DLAB);
	const bool loops_back = serial_read(serial, UART_MCR) & UART_MCR_LOOP;
	char tail[SERIAL_TAIL_SIZE];

	serial_write(serial, offset, value);
	fifo_is_known &= !(sends && loops_back);
	if (sends && !loops_back)
		require(tail[serial_tail(serial, tail) - 1] == (char)value);
}

static void type(struct input *in)
{
	uint8_t text[UINT8_MAX];
	const size_t len = take_u8(in);

	for (size_t i = 0; i < len; i++)
		text[i] = next_typed + i;
	if (len == 0)
		shutdown(console[1], SHUT_WR);
	else if (send(console[1], text, len, 0) > 0)
		next_typed += len;
}

static void limit_output(struct input *in)
{
	const struct bucket_config limit = { .size = take_u8(in), .refill_time = 100 };

	bucket_set(&serial->output_limit, &limit, monotonic_ns());
}

static void use_keyboard(unsigned step, uint8_t value)
{
	if (step == KEYS_COMMAND) {
		require(i8042_write_command(keyboard, value) == (value == 0xfe));
	} else if (step == KEYS_DATA) {
		i8042_write_data(keyboard, value);
	} else if (step == KEYS_PRESS) {
		(void)accepted(i8042_press_ctrl_alt_del(keyboard, &last_error));
		require(i8042_read_status(keyboard) & 1);
	} else {
		const bool has_data = i8042_read_status(keyboard) & 1;

		require(i8042_read_data(keyboard) == 0 || has_data);
	}
}

/* The speaker's port counts as one more register. */
static void use_pit(unsigned step, struct input *in)
{
	const unsigned offset = take_u8(in) % (PIT_REGISTERS + 1);

	if (step == PIT_READ && offset == PIT_REGISTERS)
		pit_read_speaker(pit);
	else if (step == PIT_READ)
		pit_read(pit, offset);
	else if (offset == PIT_REGISTERS)
		pit_write_speaker(pit, take_u8(in));
	else
		pit_write(pit, offset, take_u8(in));
}

static void check_state(void)
{
	/* ASan cannot see an overflow from one member into the next. */
	require(serial->fifo_len <= SERIAL_FIFO_SIZE);
	require(keyboard->buffer_len <= I8042_BUFFER_SIZE);
	for (size_t i = 0; i < PIT_CHANNELS; i++)
		require(pit->channels[i].latched_len <= sizeof(pit->channels[i].latched));
	require(!pit->deadline || (pit->deadline > monotonic_ns() && clock_has_alarm()));
}

void ports_run(struct input script)
{
	for (int steps = 0; script.len && steps < STEPS_MAX; steps++) {
		const unsigned step = take_u8(&script) % PORTS_STEPS;

		if (step == UART_READ)
			read_uart(&script);
		else if (step == UART_WRITE)
			write_uart(&script);
		else if (step == UART_TYPE)
			type(&script);
		else if (step == UART_LIMIT)
			limit_output(&script);
		else if (step == PIT_READ || step == PIT_WRITE)
			use_pit(step, &script);
		else if (step == PORTS_WAIT)
			clock_advance(take_number(&script));
		else if (step == PORTS_SNAPSHOT)
			snapshot();
		else
			use_keyboard(step, take_u8(&script));
		for (int turns = 0; loop_turn(&loop, 0);)
			require(++turns < TURNS_MAX);
		check_state();
	}
}

void ports_end(void)
{
	destroy();
	loop_destroy(&loop);
	fd_drop(&irq_fd);
	fd_drop(&console[0]);
	fd_drop(&console[1]);
}
