/* virtio-balloon (virtio 1.2, section 5.5), with statistics, free-page hinting and reporting. */
#pragma once

#include "devices/config.h"
#include "devices/virtio/virtio.h"

#define BALLOON_PAGES_PER_MIB 256
#define BALLOON_STATISTICS 16

struct balloon_status {
	uint32_t target_pages, actual_pages;
	uint32_t reported; /* a bit for each statistic, by its virtio tag */
	uint64_t statistics[BALLOON_STATISTICS];
	uint32_t host_hint_id, guest_hint_id;
	bool guest_has_hinted;
};

struct virtio_device *balloon_create(const struct balloon_config *config);

/* The caller of these holds the I/O loop's lock. */
struct balloon_status balloon_get_status(struct virtio_device *dev);
must_check int balloon_update(struct virtio_device *dev, const struct balloon_config *config,
			      struct err *e);
void balloon_start_hinting(struct virtio_device *dev, bool acknowledge_on_stop);
void balloon_stop_hinting(struct virtio_device *dev);
