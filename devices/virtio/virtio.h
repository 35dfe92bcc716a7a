/*
 * What all virtio devices share: status, features, queues, and the two eventfds that tie a device
 * to the guest. Its loop's lock guards a device. vCPU threads only change its registers; all other
 * work, and so every system call that it needs, is left to the loop's thread.
 */
#pragma once

#include "base/loop.h"
#include "base/metrics.h"
#include "devices/virtio/virtq.h"

#define VIRTIO_QUEUES_MAX 5

struct virtio_device;

struct virtio_type {
	uint32_t id;
	unsigned queue_count;
	bool waits_for_disk; /* so it has a loop apart from those that never wait */
	/* Serves the queues, within a budget. The driver may have notified any of them, or none. */
	void (*process)(struct virtio_device *dev);
	void (*destroy)(struct virtio_device *dev);

	/* The rest is optional. */
	unsigned (*queues_in_use)(const struct virtio_device *dev); /* if the features decide */
	void (*write_config)(struct virtio_device *dev, uint64_t offset, uint32_t value);
	int (*attach)(struct virtio_device *dev, struct err *e);
	void (*start)(struct virtio_device *dev);
	void (*stop)(struct virtio_device *dev);
	/* Waits for the requests in flight, and answers them. */
	void (*drain)(struct virtio_device *dev);
	/* Makes the host's side durable before a snapshot. */
	int (*sync)(struct virtio_device *dev, struct err *e);
	/* Writes what only this process knows, before it exits. The caller holds no lock. */
	void (*before_exit)(struct virtio_device *dev);
	void (*visit)(struct visitor *v, struct virtio_device *dev);
	/* This machine was just saved, or just loaded. */
	void (*forked)(struct virtio_device *dev);
};

/* The machine owns these, and may make them before it knows the device. */
struct virtio_wiring {
	const struct guest_memory *memory;
	struct loop *io_loop;
	struct loop *control_loop; /* for calls that only the control thread may make */
	int kick_fd;		   /* one for all queues */
	int irq_fd;
};

struct virtio_device {
	const struct virtio_type *type;
	char *name; /* for messages */
	uint64_t offered_features;
	const void *config;
	size_t config_size;
	uint32_t config_generation;

	/* Memory of its own for the guest to map. The machine gives it an address. */
	struct guest_region window;
	bool window_is_read_only;

	struct virtio_wiring wiring;
	struct watch kick;

	uint32_t status;
	uint64_t features;
	uint32_t offered_select, features_select, queue_select;
	uint32_t interrupt_status; /* atomic, so that an interrupt handler never waits for I/O */
	struct virtq queues[VIRTIO_QUEUES_MAX];

	struct metric *metrics, *kicks; /* if its kind counts for each device */

	unsigned requests_in_flight; /* that the kernel works on while the lock is free */
	pthread_cond_t stopped;
	bool started;	/* start() has run, and stop() has not */
	bool must_stop; /* the driver has reset the device since then */
};

/* Takes @name. @features are those of the device type; the transport adds its own. */
void virtio_init(struct virtio_device *dev, const struct virtio_type *type, char *name,
		 uint64_t features);
void virtio_destroy(struct virtio_device *dev);

must_check int virtio_attach(struct virtio_device *dev, const struct virtio_wiring *wiring,
			     struct err *e);
/* Undoes virtio_attach() for a machine that never ran. */
void virtio_detach(struct virtio_device *dev);

void virtio_set_status(struct virtio_device *dev, uint32_t status);

/* Calls process() if the driver is ready, and then interrupts the guest if it asked for that. */
void virtio_process(struct virtio_device *dev);
/* Leaves no request in flight. */
void virtio_drain(struct virtio_device *dev);
/* Has process() called again after other devices have had their turn. */
void virtio_kick(struct virtio_device *dev);

/* Tells the driver to read the configuration again. */
void virtio_config_changed(struct virtio_device *dev);

void virtio_visit(struct visitor *v, struct virtio_device *dev);
/* Call after a snapshot was written, and after one was loaded and the irqchip restored. */
void virtio_forked(struct virtio_device *dev);
