/* The steps of a virtio-fs device's server, by name for seeds. */
#pragma once

enum {
	SERVER_READ,
	SERVER_REPLY,
	SERVER_WRITE,
	SERVER_FORGE,
	SERVER_END,
	SERVER_NEW,
	SERVER_STEPS
};
