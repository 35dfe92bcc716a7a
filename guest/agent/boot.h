/* Sets up the guest at boot, as any init does: root file system, mounts, host name and limits. */
#pragma once

#include "base/err.h"

#define GUEST_HOSTNAME "wick"

/* Switches from the initrd to the image on /dev/vda, and mounts what programs expect there. */
must_check int boot_guest(struct err *e);
