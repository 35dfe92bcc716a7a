/* KVM's calls that are newer than the headers which Wick builds with. */
#pragma once

#include <linux/kvm.h>

#ifndef KVM_PRE_FAULT_MEMORY /* Linux 6.11 */
struct kvm_pre_fault_memory {
	__u64 gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif

#ifndef KVM_CAP_COUNTER_OFFSET /* Linux 6.4 */
#define KVM_CAP_COUNTER_OFFSET 227
#endif
