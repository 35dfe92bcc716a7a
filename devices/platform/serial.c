#include "devices/platform/serial.h"

#include <linux/serial_reg.h>
#include <string.h>

#include "base/fd.h"

#define IER_MASK 0x0f
#define MCR_MASK 0x1f
#define IIR_FIFO_ENABLED 0xc0
#define DIVISOR_9600_BAUD 12

void serial_init(struct serial *serial, int irq_fd, int output_fd)
{
	*serial = (struct serial){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.irq_fd = irq_fd,
		.output_fd = output_fd,
		.input.fd = -1,
		.fifo_emptied.fd = -1,
		.lcr = UART_LCR_WLEN8,
		.mcr = UART_MCR_OUT2,
		.divisor_low = DIVISOR_9600_BAUD,
	};
}

static uint8_t pending_interrupt(const struct serial *serial)
{
	if ((serial->ier & UART_IER_RDI) && serial->fifo_len)
		return UART_IIR_RDI;
	if ((serial->ier & UART_IER_THRI) && serial->transmit_pending)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

/* The line is edge-triggered: only a rise is signalled. */
static void update_interrupt(struct serial *serial)
{
	bool raised = pending_interrupt(serial) != UART_IIR_NO_INT;

	if (raised && !serial->irq_raised)
		event_signal(serial->irq_fd);
	serial->irq_raised = raised;
}

static void finish_access(struct serial *serial)
{
	update_interrupt(serial);
	if (serial->input_stalled && serial->fifo_len == 0 && !(serial->mcr & UART_MCR_LOOP)) {
		serial->input_stalled = false;
		event_signal(serial->fifo_emptied.fd);
	}
	pthread_mutex_unlock(&serial->lock);
}

static uint8_t take_received(struct serial *serial)
{
	const uint8_t byte = serial->fifo[0];

	if (!serial->fifo_len)
		return 0;
	memmove(serial->fifo, serial->fifo + 1, --serial->fifo_len);
	metric_count(&metrics.uart.read_count);
	return byte;
}

static uint8_t identify_interrupt(struct serial *serial)
{
	uint8_t cause = pending_interrupt(serial);

	if (cause == UART_IIR_THRI)
		serial->transmit_pending = false;
	return cause | (serial->fifo_enabled ? IIR_FIFO_ENABLED : 0);
}

static uint8_t modem_status(uint8_t mcr)
{
	if (!(mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) | (mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
	       (mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) | (mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

static uint8_t read_register(struct serial *serial, unsigned offset)
{
	bool divisor_latch = serial->lcr & UART_LCR_DLAB;

	switch (offset) {
	case UART_RX:
		return divisor_latch ? serial->divisor_low : take_received(serial);
	case UART_IER:
		return divisor_latch ? serial->divisor_high : serial->ier;
	case UART_IIR:
		return identify_interrupt(serial);
	case UART_LCR:
		return serial->lcr;
	case UART_MCR:
		return serial->mcr;
	case UART_LSR:
		return UART_LSR_TEMT | UART_LSR_THRE | (serial->fifo_len ? UART_LSR_DR : 0);
	case UART_MSR:
		return modem_status(serial->mcr);
	default:
		return serial->scratch;
	}
}

uint8_t serial_read(struct serial *serial, unsigned offset)
{
	pthread_mutex_lock(&serial->lock);
	uint8_t value = read_register(serial, offset);
	finish_access(serial);
	return value;
}

static void send_to_host(struct serial *serial, uint8_t byte)
{
	serial->tail[serial->bytes_sent++ % SERIAL_TAIL_SIZE] = (char)byte;
	if (serial->output_limit.size && bucket_wait_ns(&serial->output_limit, monotonic_ns())) {
		metric_count(&metrics.uart.rate_limiter_dropped_bytes);
		return;
	}
	bucket_charge(&serial->output_limit, 1);
	metric_count(write(serial->output_fd, &byte, 1) == 1 ? &metrics.uart.write_count :
							       &metrics.uart.missed_write_count);
}

size_t serial_tail(const struct serial *serial, char to[SERIAL_TAIL_SIZE])
{
	const uint64_t end = __atomic_load_n(&serial->bytes_sent, __ATOMIC_RELAXED);
	const size_t len = min_u64(end, SERIAL_TAIL_SIZE);

	for (size_t i = 0; i < len; i++)
		to[i] = serial->tail[(end - len + i) % SERIAL_TAIL_SIZE];
	return len;
}

static void transmit(struct serial *serial, uint8_t byte)
{
	if (!(serial->mcr & UART_MCR_LOOP)) {
		send_to_host(serial, byte);
	} else if (serial->fifo_len < SERIAL_FIFO_SIZE) {
		serial->fifo[serial->fifo_len++] = byte;
	}
	serial->transmit_pending = true;
}

static void enable_interrupts(struct serial *serial, uint8_t ier)
{
	if (ier & ~serial->ier & UART_IER_THRI)
		serial->transmit_pending = true;
	serial->ier = ier & IER_MASK;
}

static void write_register(struct serial *serial, unsigned offset, uint8_t value)
{
	bool divisor_latch = serial->lcr & UART_LCR_DLAB;

	if (offset == UART_DLL && divisor_latch)
		serial->divisor_low = value;
	else if (offset == UART_DLM && divisor_latch)
		serial->divisor_high = value;
	else if (offset == UART_TX)
		transmit(serial, value);
	else if (offset == UART_IER)
		enable_interrupts(serial, value);
	else if (offset == UART_FCR) /* the FIFO is not cleared: it holds what was typed ahead */
		serial->fifo_enabled = value & UART_FCR_ENABLE_FIFO;
	else if (offset == UART_LCR)
		serial->lcr = value;
	else if (offset == UART_MCR)
		serial->mcr = value & MCR_MASK;
	else if (offset == UART_SCR)
		serial->scratch = value;
}

void serial_write(struct serial *serial, unsigned offset, uint8_t value)
{
	pthread_mutex_lock(&serial->lock);
	write_register(serial, offset, value);
	finish_access(serial);
}

static void on_input(struct watch *watch, uint32_t events)
{
	struct serial *serial = container_of(watch, struct serial, input);

	pthread_mutex_lock(&serial->lock);
	if (serial->fifo_len == SERIAL_FIFO_SIZE || (serial->mcr & UART_MCR_LOOP)) {
		serial->input_stalled = true;
		watch_set(watch, 0);
	} else {
		ssize_t got = read(watch->fd, serial->fifo + serial->fifo_len,
				   SERIAL_FIFO_SIZE - serial->fifo_len);

		if (got > 0)
			serial->fifo_len += got;
		else if (got == 0 || errno != EAGAIN)
			watch_set(watch, 0); /* the input has ended, and the guest runs on */
	}
	finish_access(serial);
}

static void on_fifo_emptied(struct watch *watch, uint32_t events)
{
	event_clear(watch->fd);
	watch_set(&container_of(watch, struct serial, fifo_emptied)->input, EPOLLIN);
}

int serial_attach_input(struct serial *serial, struct loop *loop, int fd, struct err *e)
{
	serial->input = watch_make(loop, fd, on_input);
	serial->fifo_emptied = watch_make(loop, event_create(), on_fifo_emptied);
	if (serial->fifo_emptied.fd < 0 || watch_set(&serial->fifo_emptied, EPOLLIN) < 0 ||
	    watch_set(&serial->input, EPOLLIN) < 0)
		return fail_errno(e, "watch the console's input");
	return 0;
}

void serial_detach_input(struct serial *serial)
{
	watch_set(&serial->input, 0);
	watch_close(&serial->fifo_emptied);
}

void serial_visit(struct visitor *v, struct serial *serial)
{
	visit_begin(v, "UART");
	visit_u8(v, &serial->ier);
	visit_u8(v, &serial->lcr);
	visit_u8(v, &serial->mcr);
	visit_u8(v, &serial->scratch);
	visit_u8(v, &serial->divisor_low);
	visit_u8(v, &serial->divisor_high);
	visit_bool(v, &serial->fifo_enabled);
	visit_bool(v, &serial->transmit_pending);
	visit_u8(v, &serial->fifo_len);
	if (visit_require(v, serial->fifo_len <= SERIAL_FIFO_SIZE, "the FIFO is overfull"))
		visit_bytes(v, serial->fifo, serial->fifo_len);
	visit_end(v);
	if (v->loading && !v->failed)
		update_interrupt(serial);
}
