/* As much of a PC's keyboard controller as it takes to reset the machine and press Ctrl-Alt-Del. */
#pragma once

#include <pthread.h>

#include "snapshot/visitor.h"

#define I8042_BUFFER_SIZE 16

struct i8042 {
	pthread_mutex_t lock;
	int irq_fd; /* borrowed */
	uint8_t control;
	uint8_t command; /* one that awaits its data, or 0 */
	uint8_t buffer[I8042_BUFFER_SIZE];
	uint8_t buffer_len;
};

void i8042_init(struct i8042 *i8042, int irq_fd);

uint8_t i8042_read_status(struct i8042 *i8042);
uint8_t i8042_read_data(struct i8042 *i8042);
/* Returns whether the command resets the machine. */
bool i8042_write_command(struct i8042 *i8042, uint8_t command);
void i8042_write_data(struct i8042 *i8042, uint8_t data);

must_check int i8042_press_ctrl_alt_del(struct i8042 *i8042, struct err *e);

/* Loading raises a pending interrupt again, so the irqchip must be restored first. */
void i8042_visit(struct visitor *v, struct i8042 *i8042);
