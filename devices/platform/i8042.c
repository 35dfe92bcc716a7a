#include "devices/platform/i8042.h"

#include <string.h>

#include "base/fd.h"
#include "base/metrics.h"

enum {
	READ_CONTROL = 0x20,
	WRITE_CONTROL = 0x60,
	TEST_MOUSE_PORT = 0xa9,
	SELF_TEST = 0xaa,
	READ_OUTPUT_PORT = 0xd0,
	WRITE_OUTPUT_PORT = 0xd1,
	ECHO_AS_MOUSE = 0xd3,
	PULSE_RESET = 0xfe,
};

enum { KEYBOARD_IDENTIFY = 0xf2, KEYBOARD_RESET = 0xff, KEYBOARD_ACK = 0xfa };
enum { SELF_TEST_PASSED = 0x55, MOUSE_LINE_STUCK = 0x03, RUNNING_WITH_A20 = 0x03 };

#define STATUS_HAS_DATA 0x01
#define STATUS_UNLOCKED 0x10
#define CONTROL_INTERRUPTS 0x01
#define CONTROL_SELF_TEST_PASSED 0x04

void i8042_init(struct i8042 *i8042, int irq_fd)
{
	*i8042 = (struct i8042){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.irq_fd = irq_fd,
		.control = CONTROL_INTERRUPTS | CONTROL_SELF_TEST_PASSED,
	};
}

static void update_interrupt(const struct i8042 *i8042)
{
	if (i8042->buffer_len && (i8042->control & CONTROL_INTERRUPTS))
		event_signal(i8042->irq_fd);
}

static bool queue(struct i8042 *i8042, const uint8_t *bytes, size_t len)
{
	if (i8042->buffer_len + len > I8042_BUFFER_SIZE)
		return false;
	memcpy(i8042->buffer + i8042->buffer_len, bytes, len);
	i8042->buffer_len += len;
	update_interrupt(i8042);
	return true;
}

#define QUEUE(i8042, ...) \
	queue(i8042, (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

uint8_t i8042_read_status(struct i8042 *i8042)
{
	pthread_mutex_lock(&i8042->lock);
	uint8_t status = STATUS_UNLOCKED | (i8042->buffer_len ? STATUS_HAS_DATA : 0);
	pthread_mutex_unlock(&i8042->lock);
	return status;
}

uint8_t i8042_read_data(struct i8042 *i8042)
{
	uint8_t data = 0;

	metric_count(&metrics.i8042.read_count);
	pthread_mutex_lock(&i8042->lock);
	if (i8042->buffer_len) {
		data = i8042->buffer[0];
		memmove(i8042->buffer, i8042->buffer + 1, --i8042->buffer_len);
		update_interrupt(i8042);
	}
	pthread_mutex_unlock(&i8042->lock);
	return data;
}

/* Probes for a mouse get a prompt "no", since Linux waits half a second for each silence. */
bool i8042_write_command(struct i8042 *i8042, uint8_t command)
{
	pthread_mutex_lock(&i8042->lock);
	i8042->command = 0;
	if (command == READ_CONTROL)
		QUEUE(i8042, i8042->control);
	else if (command == SELF_TEST)
		QUEUE(i8042, SELF_TEST_PASSED);
	else if (command == TEST_MOUSE_PORT)
		QUEUE(i8042, MOUSE_LINE_STUCK);
	else if (command == READ_OUTPUT_PORT)
		QUEUE(i8042, RUNNING_WITH_A20);
	else if (command == WRITE_CONTROL || command == WRITE_OUTPUT_PORT ||
		 command == ECHO_AS_MOUSE)
		i8042->command = command;
	pthread_mutex_unlock(&i8042->lock);
	metric_count(command == PULSE_RESET ? &metrics.i8042.reset_count :
					      &metrics.i8042.write_count);
	return command == PULSE_RESET;
}

void i8042_write_data(struct i8042 *i8042, uint8_t data)
{
	metric_count(&metrics.i8042.write_count);
	pthread_mutex_lock(&i8042->lock);
	if (i8042->command == WRITE_CONTROL) {
		i8042->control = data;
		update_interrupt(i8042);
	} else if (i8042->command == ECHO_AS_MOUSE) {
		QUEUE(i8042, MOUSE_LINE_STUCK); /* Linux reads this as its next test's result */
	} else if (!i8042->command && data == KEYBOARD_IDENTIFY) {
		QUEUE(i8042, KEYBOARD_ACK, 0xab, 0x83);
	} else if (!i8042->command && data == KEYBOARD_RESET) {
		QUEUE(i8042, KEYBOARD_ACK, 0xaa);
	} else if (i8042->command != WRITE_OUTPUT_PORT) {
		QUEUE(i8042, KEYBOARD_ACK);
	}
	i8042->command = 0;
	pthread_mutex_unlock(&i8042->lock);
}

int i8042_press_ctrl_alt_del(struct i8042 *i8042, struct err *e)
{
	pthread_mutex_lock(&i8042->lock);
	bool pressed = QUEUE(i8042, 0x14, 0x11, 0xe0, 0x71); /* in scan code set 2 */
	pthread_mutex_unlock(&i8042->lock);

	if (pressed)
		return 0;
	return fail(e, "the guest has not read the earlier key presses; give its kernel the i8042 "
		       "and AT keyboard drivers");
}

void i8042_visit(struct visitor *v, struct i8042 *i8042)
{
	visit_begin(v, "KEYS");
	visit_u8(v, &i8042->control);
	visit_u8(v, &i8042->command);
	visit_u8(v, &i8042->buffer_len);
	if (visit_require(v, i8042->buffer_len <= I8042_BUFFER_SIZE, "the buffer is overfull"))
		visit_bytes(v, i8042->buffer, i8042->buffer_len);
	visit_end(v);
	if (v->loading && !v->failed)
		update_interrupt(i8042);
}
