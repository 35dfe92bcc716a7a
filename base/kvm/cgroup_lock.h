/*
 * Before Linux 6.12, KVM_CREATE_VM on x86 moves a kernel thread into the caller's cgroup. From 6.0,
 * the lock for such a move first waits for an RCU grace period. packaging/wick.udev avoids that.
 */
#pragma once

#include "base/err.h"

/* Fails, with the remedy, if each new VM on this host waits for that lock. */
must_check int kvm_cgroup_lock_check(struct err *e);
