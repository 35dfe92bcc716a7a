/* What a cold boot needs: a kernel, perhaps an initrd, and a command line. */
#pragma once

#include "base/buffer.h"
#include "base/net/unix_socket.h"
#include "vmm/boot_image.h"
#include "vmm/config.h"

struct boot_images {
	struct boot_image kernel, initrd;
};

#define BOOT_IMAGES_INIT { .kernel.fd = -1, .initrd.fd = -1 }

/* Close the files whatever the result. */
must_check int boot_images_open(struct boot_images *files, const struct boot_source *source,
				const struct passed_fds *passed, struct err *e);
void boot_images_close(struct boot_images *files);

/* The user's arguments and what the devices add, with a NUL. */
must_check int boot_cmdline(const struct vm_config *config, struct buffer *cmdline, struct err *e);
