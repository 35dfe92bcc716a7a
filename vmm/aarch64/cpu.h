/* Choosing the vCPUs' features, resetting them, and reaching their registers. */
#pragma once

#include "vmm/aarch64/cpu_template.h"
#include "vmm/vcpu.h"

#define POINTER_AUTHENTICATION \
	(BIT(KVM_ARM_VCPU_PTRAUTH_ADDRESS) | BIT(KVM_ARM_VCPU_PTRAUTH_GENERIC))
/* Performance counters and nested guests have state that we don't save. */
#define SAVED_FEATURES (BIT(KVM_ARM_VCPU_PSCI_0_2) | BIT(KVM_ARM_VCPU_SVE) | POINTER_AUTHENTICATION)

#define REGISTER_SIZE_MAX 256 /* an SVE vector */
#define CORE_REGISTER(name) \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.name))

static inline size_t register_size(uint64_t id)
{
	return BIT((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

/* @value has register_size() bytes. */
must_check int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct err *e);
must_check int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct err *e);
/* Gives MPIDR's four affinity fields, where they lie in that register. */
must_check int cpu_affinity(const struct vcpu *vcpu, uint64_t *affinity, struct err *e);

must_check int cpu_choose(struct cpu_model *model, const struct machine *machine,
			  const struct cpu_config *template, struct err *e);
/*
 * For a boot: turns SVE or pointer authentication off if the template clears its ID fields. KVM
 * derives those from the vCPU's features, and refuses to have them changed.
 */
void cpu_drop_hidden_features(struct cpu_model *model);
/*
 * Resets every vCPU, with only the first powered on. This can be done only once. @vector_lengths is
 * SVE's register of that name, or NULL for all that the host has.
 */
must_check int cpus_reset(struct machine *machine, const uint64_t *vector_lengths, struct err *e);
/* For a boot: zeroes the physical counter, and makes the template's changes to the registers. */
must_check int cpus_customize(struct machine *machine, struct err *e);
