/* Each device, through its registers and rings. The first byte chooses it. */
#include <linux/serial_reg.h>

#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/driver.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/hostile_driver.h"
#include "tests/fuzz/rig/platform_devices.h"
#include "tests/fuzz/rig/sample_devices.h"

#define RECONFIGURED 0x80
#define DESCRIPTOR(address, len, flags, steps_back) 0, address, len, flags, steps_back

void fuzz_one(struct input *in)
{
	const uint8_t choice = take_u8(in);
	const size_t index = choice % RECONFIGURED % (sample_device_count + 1);

	if (index == sample_device_count) {
		ports_begin();
		ports_run(*in);
		ports_end();
		return;
	}
	session_begin(sample_devices[index].kind, sample_devices[index].config);
	if (choice & RECONFIGURED)
		session_reconfigure();
	session_run(*in, true);
	session_end();
}

void write_seeds(void)
{
	for (size_t i = 0; i < sample_device_count; i++) {
		scoped_buffer input = { 0 };

		buffer_append_u8(&input, i);
		buffer_append(&input, sample_devices[i].script.at, sample_devices[i].script.len);
		seed(input.bytes, input.len);
	}
	/* An indirect table that holds the status byte's descriptor, and a chain that loops. */
	SEED(0, START, STEP_MISBEHAVE, OFFER_CHAIN, 0, 0, 2,
	     DESCRIPTOR(16, 16, VRING_DESC_F_INDIRECT, 0),
	     DESCRIPTOR(100, 1, VRING_DESC_F_WRITE, 0));
	SEED(0, START, STEP_MISBEHAVE, OFFER_CHAIN, 0, 0, 1,
	     DESCRIPTOR(100, 1, VRING_DESC_F_NEXT, 1));
	SEED(0, START, STEP_MISBEHAVE, WRITE_REGISTER, VIRTIO_MMIO_STATUS / 4,
	     VIRTIO_CONFIG_S_FAILED);
	SEED(0, START, STEP_MISBEHAVE, READ_REGISTER, VIRTIO_MMIO_QUEUE_READY / 4);
	SEED(0, START, STEP_MISBEHAVE, WRITE_REGISTER, VIRTIO_MMIO_QUEUE_NUM / 4, 8);
	SEED(sample_device_count, UART_WRITE, UART_IER, 3, UART_TYPE, 100, UART_READ, UART_IIR,
	     PORTS_SNAPSHOT, UART_READ, 0xf8, UART_LIMIT, 1, UART_WRITE, UART_TX, 'a', KEYS_COMMAND,
	     0x60, KEYS_DATA, 1, KEYS_DATA, 0xf2, KEYS_PRESS, 0, KEYS_READ, 0);
	SEED(sample_device_count, PIT_WRITE, 3, 0x34, PIT_WRITE, 0, 100, PIT_WRITE, 0, 1,
	     PORTS_WAIT, 1, PIT_WRITE, 3, 0xc2, PIT_READ, 0, PIT_WRITE, 4, 1, PIT_READ, 4);
}
