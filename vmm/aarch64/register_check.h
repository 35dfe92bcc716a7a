/*
 * Whether a guest can do without a saved register that this host's KVM refuses. A guest moves only
 * between CPUs of one model, so the differences come from the hosts' kernels.
 */
#pragma once

#include "base/err.h"

/* KVM's id of a system register, as in Arm's <asm/kvm.h>, so that this builds anywhere. */
#define SYSTEM_REGISTER(op1, crn, crm, op2) \
	(UINT64_C(0x603000000013c000) | (op1) << 11 | (crn) << 7 | (crm) << 3 | (op2))

#define MIDR SYSTEM_REGISTER(0, 0, 0, 0)
#define ID_AA64PFR0 SYSTEM_REGISTER(0, 0, 4, 0)
#define ID_AA64ISAR1 SYSTEM_REGISTER(0, 0, 6, 1)
#define ID_AA64ISAR2 SYSTEM_REGISTER(0, 0, 6, 2)

/* Whether a register says what the CPU has. */
bool register_is_id(uint64_t id);

must_check int register_check_missing(uint64_t id, struct err *e);
/* Gives @saved with this host's values in the fields that no guest can use. */
uint64_t register_adapt_id(uint64_t id, uint64_t saved, uint64_t offered);
/* For an ID register that must keep the value @offered. */
must_check int register_check_id(uint64_t id, uint64_t saved, uint64_t offered, struct err *e);
