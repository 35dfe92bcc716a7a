#include "tests/hostile/guest.h"

#define COMMAND_LINE_WITHIN 2048
#define FOUND (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define NEGOTIATED (FOUND | VIRTIO_CONFIG_S_FEATURES_OK)

static struct device devices[DEVICES_MAX];

void print(const char *text)
{
	while (*text)
		put_character(*text++);
}

void print_number(uint64_t number)
{
	if (number >= 10)
		print_number(number / 10);
	put_character('0' + number % 10);
}

static void set_up_queue(struct device *dev, unsigned index)
{
	volatile struct queue *q = &dev->queues[index];

	q->avail.index = q->used.index = 0;
	set(dev, VIRTIO_MMIO_QUEUE_SEL, index);
	set(dev, VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
	set(dev, VIRTIO_MMIO_QUEUE_DESC_LOW, (uintptr_t)q->desc);
	set(dev, VIRTIO_MMIO_QUEUE_AVAIL_LOW, (uintptr_t)&q->avail);
	set(dev, VIRTIO_MMIO_QUEUE_USED_LOW, (uintptr_t)&q->used);
	set(dev, VIRTIO_MMIO_QUEUE_READY, 1);
}

void configure(struct device *dev)
{
	set(dev, VIRTIO_MMIO_STATUS, 0);
	set(dev, VIRTIO_MMIO_STATUS, FOUND);
	for (unsigned half = 0; half < 2; half++) {
		set(dev, VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
		set(dev, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		set(dev, VIRTIO_MMIO_DRIVER_FEATURES, get(dev, VIRTIO_MMIO_DEVICE_FEATURES));
	}
	set(dev, VIRTIO_MMIO_STATUS, NEGOTIATED);
	for (unsigned i = 0; i < dev->queue_count; i++)
		set_up_queue(dev, i);
	set(dev, VIRTIO_MMIO_QUEUE_SEL, dev->driven);
}

void activate(struct device *dev)
{
	set(dev, VIRTIO_MMIO_STATUS, NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK);
}

void offer(struct device *dev, unsigned queue, uint16_t head)
{
	volatile struct queue *q = &dev->queues[queue];

	q->avail.ring[q->avail.index % QUEUE_SIZE] = head;
	__atomic_thread_fence(__ATOMIC_RELEASE);
	q->avail.index++;
}

void kick(struct device *dev)
{
	set(dev, VIRTIO_MMIO_QUEUE_NOTIFY, dev->driven);
}

void offer_request(struct device *dev, uint16_t head, uint32_t len)
{
	static const uint8_t zeros[16];
	volatile struct vring_desc *desc = &dev->queues[dev->driven].desc[head];

	desc[0] = (struct vring_desc){ (uintptr_t)zeros, sizeof(zeros), VRING_DESC_F_NEXT,
				       head + 1 };
	desc[1] = (struct vring_desc){ DATA, len + 1, VRING_DESC_F_WRITE };
	offer(dev, dev->driven, head);
}

static size_t find_devices(void)
{
	for (size_t count = 0; count < DEVICES_MAX; count++) {
		struct device *dev = &devices[count];

		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		dev->registers = (uint32_t *)(VIRTIO_ADDRESS + count * 4 * KiB);
		dev->id = get(dev, VIRTIO_MMIO_DEVICE_ID);
		if (!dev->id)
			return count;
		dev->driven = dev->id == VIRTIO_ID_NET || dev->id == VIRTIO_ID_VSOCK;
		do
			set(dev, VIRTIO_MMIO_QUEUE_SEL, ++dev->queue_count);
		while (get(dev, VIRTIO_MMIO_QUEUE_NUM_MAX));
	}
	return DEVICES_MAX;
}

static bool has_word(const char *bytes, const char *word)
{
	for (size_t at = 0; at < COMMAND_LINE_WITHIN; at++) {
		size_t same = 0;

		while (word[same] && word[same] == bytes[at + same])
			same++;
		if (!word[same])
			return true;
	}
	return false;
}

/* The command line is "rules", "flood", or "behave" for rounds of one good request to each. */
void run(const char *near_command_line)
{
	const bool breaks = has_word(near_command_line, "rules");
	const bool floods = has_word(near_command_line, "flood");
	const size_t count = find_devices();

	for (size_t i = 0; i < count; i++) {
		configure(&devices[i]);
		activate(&devices[i]);
	}
	for (uint64_t round = 1;; round++) {
		for (struct device *dev = devices; dev < devices + count; dev++) {
			volatile struct queue *q = &dev->queues[dev->driven];

			if (breaks) {
				break_rules(dev);
			} else if (floods) {
				flood(dev);
			} else {
				offer_request(dev, 0, 512);
				for (kick(dev); q->used.index != q->avail.index;)
					continue;
			}
		}
		if (floods)
			flood_platform();
		print("\nround ");
		print_number(round);
		print("\n");
	}
}
