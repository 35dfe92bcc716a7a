#include "vmm/aarch64/cpu.h"

#include <inttypes.h>
#include <string.h>

#include "base/kvm/newer_calls.h"
#include "vmm/aarch64/layout.h"
#include "vmm/aarch64/platform.h"
#include "vmm/aarch64/register_check.h"

#define MPIDR ARM64_SYS_REG(3, 0, 0, 0, 5)
#define AFFINITY_MASK UINT64_C(0xff00ffffff)

int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct err *e)
{
	if (ioctl(vcpu->fd, KVM_GET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) < 0)
		return fail_errno(e, "read register %#" PRIx64, id);
	return 0;
}

int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct err *e)
{
	if (ioctl(vcpu->fd, KVM_SET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) < 0)
		return fail_errno(e, "write register %#" PRIx64, id);
	return 0;
}

int cpu_affinity(const struct vcpu *vcpu, uint64_t *affinity, struct err *e)
{
	if (register_get(vcpu, MPIDR, affinity, e) < 0)
		return -1;
	*affinity &= AFFINITY_MASK;
	return 0;
}

int cpu_choose(struct cpu_model *model, const struct machine *machine,
	       const struct cpu_config *template, struct err *e)
{
	struct kvm_vcpu_init preferred;

	if (kvm_call(machine->vm_fd, KVM_ARM_PREFERRED_TARGET, &preferred, e) < 0)
		return -1;
	model->target = preferred.target;
	model->features[0] = BIT(KVM_ARM_VCPU_PSCI_0_2);
	if (kvm_has(machine, KVM_CAP_ARM_SVE))
		model->features[0] |= BIT(KVM_ARM_VCPU_SVE);
	if (kvm_has(machine, KVM_CAP_ARM_PTRAUTH_ADDRESS) &&
	    kvm_has(machine, KVM_CAP_ARM_PTRAUTH_GENERIC))
		model->features[0] |= POINTER_AUTHENTICATION;
	return template ? cpu_template_apply(template, machine->kvm_fd, model, e) : 0;
}

/* Linux lets a program read these. */
#define HOST_ID(name)                                     \
	({                                                \
		uint64_t value_;                          \
		__asm__("mrs %0, " #name : "=r"(value_)); \
		value_;                                   \
	})

void cpu_drop_hidden_features(struct cpu_model *model)
{
	if (!model->change_count)
		return;

	const struct {
		uint64_t id, on_host, fields;
		uint32_t features;
	} derived[] = {
		{ ID_AA64PFR0, HOST_ID(s3_0_c0_c4_0), UINT64_C(0xf) << 32, BIT(KVM_ARM_VCPU_SVE) },
		/* A CPU has one of three ciphers, each with its own fields. */
		{ ID_AA64ISAR1, HOST_ID(s3_0_c0_c6_1), 0xff000ff0, POINTER_AUTHENTICATION },
		{ ID_AA64ISAR2, HOST_ID(s3_0_c0_c6_2), 0xff00, POINTER_AUTHENTICATION },
	};

	for (size_t i = 0; i < ARRAY_SIZE(derived); i++) {
		const uint64_t shown = derived[i].on_host & derived[i].fields;

		for (size_t at = 0; shown && at < model->change_count; at++) {
			const struct register_change *change = &model->changes[at];

			if (change->id == derived[i].id &&
			    !(bit_pattern_apply(change->bits[0], shown) & derived[i].fields))
				model->features[0] &= ~derived[i].features;
		}
	}
}

static int finalize_sve(const struct vcpu *vcpu, const uint64_t *lengths, struct err *e)
{
	if (lengths && register_set(vcpu, KVM_REG_ARM64_SVE_VLS, lengths, e) < 0)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "the guest has SVE vectors of a length that this host lacks; "
			       "take a new snapshot here");
	return kvm_call(vcpu->fd, KVM_ARM_VCPU_FINALIZE, &(int){ KVM_ARM_VCPU_SVE }, e);
}

static int report_stolen_time(const struct vcpu *vcpu, struct err *e)
{
	const uint64_t address = STOLEN_TIME_ADDRESS + vcpu->index * STOLEN_TIME_SIZE;
	const struct kvm_device_attr place = { .group = KVM_ARM_VCPU_PVTIME_CTRL,
					       .attr = KVM_ARM_VCPU_PVTIME_IPA,
					       .addr = (uintptr_t)&address };

	return kvm_call(vcpu->fd, KVM_SET_DEVICE_ATTR, &place, e);
}

int cpus_reset(struct machine *machine, const uint64_t *vector_lengths, struct err *e)
{
	const struct cpu_model *model = &machine->arch->cpu;
	const bool has_sve = model->features[0] & BIT(KVM_ARM_VCPU_SVE);
	const bool has_stolen_time = kvm_has(machine, KVM_CAP_STEAL_TIME);

	for (unsigned i = 0; i < machine->vcpus.count; i++) {
		const struct vcpu *vcpu = &machine->vcpus.all[i];
		struct kvm_vcpu_init init = { model->target };

		memcpy(init.features, model->features, sizeof(init.features));
		init.features[0] |= i ? BIT(KVM_ARM_VCPU_POWER_OFF) : 0;
		if (kvm_call(vcpu->fd, KVM_ARM_VCPU_INIT, &init, e) < 0 ||
		    (has_sve && finalize_sve(vcpu, vector_lengths, e) < 0) ||
		    (has_stolen_time && report_stolen_time(vcpu, e) < 0))
			return wrap(e, "set up vCPU %u", i);
	}
	return 0;
}

static int change_register(const struct vcpu *vcpu, const struct register_change *change,
			   struct err *e)
{
	uint64_t words[ARRAY_SIZE(change->bits)] = { 0 };

	if (register_get(vcpu, change->id, words, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = bit_pattern_apply(change->bits[i], words[i]);
	return register_set(vcpu, change->id, words, e);
}

int cpus_customize(struct machine *machine, struct err *e)
{
	const struct cpu_model *model = &machine->arch->cpu;

	/* The physical counter would show the host's uptime. Before Linux 6.4 it cannot be set. */
	if (kvm_has(machine, KVM_CAP_COUNTER_OFFSET) &&
	    register_set(machine->vcpus.all, KVM_REG_ARM_PTIMER_CNT, &(uint64_t){ 0 }, e) < 0)
		return -1;
	for (unsigned i = 0; i < machine->vcpus.count; i++) {
		for (size_t at = 0; at < model->change_count; at++) {
			if (change_register(&machine->vcpus.all[i], &model->changes[at], e) < 0)
				return advise(e, "take it out of the CPU template");
		}
	}
	return 0;
}
