/* A 16550A UART. Output never blocks: what the host will not take is dropped. */
#pragma once

#include "base/loop.h"
#include "devices/rate_limiter.h"

#define SERIAL_REGISTERS 8
#define SERIAL_FIFO_SIZE 64
#define SERIAL_TAIL_SIZE 1024

struct serial {
	pthread_mutex_t lock; /* its own, so that the console never waits for a disk */
	int irq_fd, output_fd;
	struct watch input;
	struct watch fifo_emptied; /* an eventfd */
	bool input_stalled;
	bool irq_raised;
	struct bucket output_limit; /* what is over it is dropped */
	char tail[SERIAL_TAIL_SIZE];
	uint64_t bytes_sent;

	uint8_t ier, lcr, mcr, scratch, divisor_low, divisor_high;
	bool fifo_enabled;
	bool transmit_pending; /* the "transmitter empty" interrupt */
	uint8_t fifo[SERIAL_FIFO_SIZE];
	uint8_t fifo_len;
};

/* Borrows the descriptors. */
void serial_init(struct serial *serial, int irq_fd, int output_fd);
/* Feeds the guest from @fd, a terminal or pipe, as fast as the guest reads. */
must_check int serial_attach_input(struct serial *serial, struct loop *loop, int fd, struct err *e);
void serial_detach_input(struct serial *serial);

uint8_t serial_read(struct serial *serial, unsigned offset);
void serial_write(struct serial *serial, unsigned offset, uint8_t value);

/* Copies the last output, dropped or not, and returns its length. Takes no lock. */
size_t serial_tail(const struct serial *serial, char to[SERIAL_TAIL_SIZE]);

/* Loading raises a pending interrupt again, so the irqchip must be restored first. */
void serial_visit(struct visitor *v, struct serial *serial);
