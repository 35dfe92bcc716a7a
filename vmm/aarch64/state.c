/* Saves and restores what lives in KVM: the vCPUs with their timers, and the GIC. */
#include <string.h>

#include "vmm/aarch64/platform.h"
#include "vmm/aarch64/register_check.h"

#define REGISTERS_MAX 4096

static int lacks(const char *feature, struct err *e)
{
	return fail_as(e, ERR_INCOMPATIBLE,
		       "the guest has a CPU feature that this host lacks (%s); take a new "
		       "snapshot here",
		       feature);
}

static int adopt_features(struct machine *machine, uint32_t features, const uint64_t *lengths,
			  struct err *e)
{
	struct cpu_model *model = &machine->arch->cpu;
	const uint32_t lacking = features & ~model->features[0];

	if (lacking & BIT(KVM_ARM_VCPU_SVE))
		return lacks("SVE", e);
	if (lacking & POINTER_AUTHENTICATION)
		return lacks("pointer authentication", e);
	if (lacking)
		return lacks("one that this release does not know", e);
	model->features[0] = features;
	return cpus_reset(machine, lengths, e) < 0 ? kvm_refused_state(e) : 0;
}

/* KVM needs the features before any register, and they cannot change afterwards. */
static void visit_features(struct visitor *v, struct machine *machine)
{
	uint32_t features = machine->arch->cpu.features[0];
	uint64_t lengths[KVM_ARM64_SVE_VLS_WORDS] = { 0 };

	if (!v->loading && (features & BIT(KVM_ARM_VCPU_SVE)))
		visit_check(v,
			    register_get(machine->vcpus.all, KVM_REG_ARM64_SVE_VLS, lengths, v->e));
	visit_begin(v, "FEAT");
	visit_u32(v, &features);
	gic_visit_version(v, &machine->arch->gic);
	visit_bytes(v, lengths, sizeof(lengths));
	visit_end(v);
	if (v->loading && !v->failed)
		visit_check(v, adopt_features(machine, features, lengths, v->e));
}

static int restore_register(const struct vcpu *vcpu, uint64_t id, const void *value, struct err *e)
{
	uint64_t saved, offered;

	if (register_set(vcpu, id, value, e) == 0)
		return 0;
	if (e->errnum == ENOENT)
		return register_check_missing(id, e);
	if (!register_is_id(id))
		return kvm_refused_state(e);
	if (register_get(vcpu, id, &offered, e) < 0)
		return -1;
	memcpy(&saved, value, sizeof(saved));
	saved = register_adapt_id(id, saved, offered);
	if (register_set(vcpu, id, &saved, e) == 0)
		return 0;
	return register_check_id(id, saved, offered, e);
}

static void visit_register(struct visitor *v, const struct vcpu *vcpu, uint64_t id)
{
	uint8_t value[REGISTER_SIZE_MAX];

	visit_u64(v, &id);
	if (!visit_require(v, register_size(id) <= sizeof(value), "a register is too wide") ||
	    (!v->loading && !visit_check(v, register_get(vcpu, id, value, v->e))))
		return;
	visit_bytes(v, value, register_size(id));
	if (v->loading && !v->failed && id != KVM_REG_ARM64_SVE_VLS)
		visit_check(v, restore_register(vcpu, id, value, v->e));
}

static void visit_registers(struct visitor *v, const struct vcpu *vcpu)
{
	scoped_heap struct kvm_reg_list *list = NULL;
	uint32_t count = 0;

	if (!v->loading) {
		list = xzalloc(sizeof(*list) + REGISTERS_MAX * sizeof(list->reg[0]));
		list->n = REGISTERS_MAX;
		if (visit_check(v, kvm_call(vcpu->fd, KVM_GET_REG_LIST, list, v->e)))
			count = list->n;
	}
	visit_u32(v, &count);
	visit_require(v, count <= REGISTERS_MAX, "it has %u registers", count);
	for (uint32_t i = 0; i < count && !v->failed; i++)
		visit_register(v, vcpu, list ? list->reg[i] : 0);
}

/* The power state comes after the registers, since reading those completes a pending CPU_ON. */
static void visit_vcpu(struct visitor *v, const struct vcpu *vcpu)
{
	struct kvm_mp_state power = { 0 };
	struct kvm_vcpu_events events = { 0 };

	visit_begin(v, "VCPU");
	visit_registers(v, vcpu);
	if (!v->loading && !v->failed)
		visit_check(v, kvm_call(vcpu->fd, KVM_GET_MP_STATE, &power, v->e));
	if (!v->loading && !v->failed)
		visit_check(v, kvm_call(vcpu->fd, KVM_GET_VCPU_EVENTS, &events, v->e));
	visit_u32(v, &power.mp_state);
	visit_bytes(v, &events, sizeof(events));
	visit_end(v);
	if (v->loading && !v->failed &&
	    (kvm_call(vcpu->fd, KVM_SET_MP_STATE, &power, v->e) < 0 ||
	     kvm_call(vcpu->fd, KVM_SET_VCPU_EVENTS, &events, v->e) < 0))
		visit_check(v, kvm_refused_state(v->e));
}

void arch_visit(struct visitor *v, struct machine *machine)
{
	visit_features(v, machine);
	for (unsigned i = 0; i < machine->vcpus.count; i++)
		visit_vcpu(v, &machine->vcpus.all[i]);
	gic_visit(v, &machine->arch->gic, machine);
	pl031_visit(v, &machine->arch->rtc);
	counter_visit(v, &machine->arch->counter, machine);
}
