/* The one place that opens /dev/kvm. */
#pragma once

#include "base/err.h"

/* The width of guest addresses. Only Arm must be told, and there more bits mean longer walks. */
#define KVM_ADDRESS_BITS_USUAL 40
#define KVM_ADDRESS_BITS_MAX 42

/* Fails on a host whose KVM is backed by PVM. Does not touch the device. */
must_check int kvm_device_refuse_pvm(struct err *e);

/* Returns the device if it can run Wick's guests. A PVM-backed one is refused without opening. */
int kvm_device_open(struct err *e);

/* Names the first capability that Wick needs and this KVM lacks. */
must_check int kvm_device_check(int kvm_fd, struct err *e);

int kvm_create_vm(int kvm_fd, unsigned address_bits, struct err *e);
