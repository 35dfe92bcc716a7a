/* Where the guest's streamer finds the host. bench/run makes that network. */
#pragma once

#define STREAMER_HOST "192.0.2.1"
#define STREAMER_GUEST "192.0.2.2"
#define STREAMER_PORT 5001
