/* What a sandbox's processes may use. No guest should be able to reach these limits. */
#pragma once

#include "sandbox/cgroup/cgroup.h"
#include "sandbox/store/record.h"

struct cgroup_limits monitor_limits(const struct record *record);
struct cgroup_limits proxy_limits(void);
struct cgroup_limits file_server_limits(void);
