/*
 * The 8254 interval timer, for kernels that calibrate or tick by it. KVM has one, but runs it on a
 * kernel thread outside the monitor's cgroup, where a guest could burn CPU time unaccounted.
 */
#pragma once

#include "base/timer.h"
#include "snapshot/visitor.h"

#define PIT_CHANNELS 3
#define PIT_REGISTERS 4

struct pit_channel {
	uint8_t mode, access;
	uint16_t count;	     /* 0 stands for 65536 */
	uint64_t started_at; /* on the monotonic clock */
	bool is_counting;
	bool writes_high, reads_high; /* which half of a word is next */
	uint8_t latched[3], latched_len;
};

struct pit {
	pthread_mutex_t lock;
	int irq_fd; /* borrowed */
	struct timer timer;
	uint64_t deadline; /* of channel 0's next interrupt, or 0 */
	struct pit_channel channels[PIT_CHANNELS];
	uint8_t speaker; /* the PC's port 0x61, which gates channel 2 */
};

void pit_init(struct pit *pit);
must_check int pit_attach(struct pit *pit, struct loop *loop, int irq_fd, struct err *e);
/* The caller holds the loop's lock. */
void pit_detach(struct pit *pit);

uint8_t pit_read(struct pit *pit, unsigned offset);
void pit_write(struct pit *pit, unsigned offset, uint8_t value);
uint8_t pit_read_speaker(struct pit *pit);
void pit_write_speaker(struct pit *pit, uint8_t value);

void pit_visit(struct visitor *v, struct pit *pit);
