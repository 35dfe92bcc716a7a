/* Saves and restores what lives in KVM: the vCPUs, the interrupt controllers and the clocks. */
#include <string.h>

#include "vmm/x86_64/cpu_check.h"
#include "vmm/x86_64/msr.h"
#include "vmm/x86_64/platform.h"

#define TSC_TOLERANCE_PPM 250
#define XSTATE_BV_WORD (512 / sizeof(uint32_t))
#define XSTATE_X87_SSE 0x3

/*
 * Linux stops trusting the TSC if it moves half a millisecond against kvmclock. The two cannot be
 * read or set at once, so each attempt is checked, and each further one may be this much coarser.
 */
#define CLOCK_STEP_NS UINT64_C(20000)
#define CLOCK_TRIES 16

struct vcpu_state {
	struct cpuid cpuid;
	struct kvm_mp_state mp_state;
	struct kvm_regs regs;
	struct kvm_sregs sregs;
	struct kvm_xcrs xcrs;
	struct kvm_debugregs debugregs;
	struct kvm_lapic_state lapic;
	struct msrs msrs;
	struct kvm_vcpu_events events;
	uint32_t xsave_size;
	uint32_t xsave[]; /* as large as this host's */
};

/* The guest's two clocks at one instant. There is one TSC, since all vCPUs must count alike. */
struct clocks {
	uint32_t tsc_khz;
	uint64_t tsc;
	struct kvm_clock_data kvmclock;
};

static int64_t ticks_to_ns(uint64_t ticks, uint32_t khz)
{
	return (int64_t)((__int128)(int64_t)ticks * (int64_t)NS_PER_MS / khz);
}

static int get_tsc_khz(struct machine *machine, uint32_t *khz, struct err *e)
{
	int result = ioctl(machine->vcpus.all[0].fd, KVM_GET_TSC_KHZ, 0);

	if (result <= 0)
		return fail(e, "KVM does not know the frequency of this host's TSC");
	*khz = result;
	return 0;
}

/* Reads kvmclock between two readings of the TSC, and again if we were held up in between. */
static int read_clocks(struct machine *machine, struct clocks *now, struct err *e)
{
	const int fd = machine->vcpus.all[0].fd;
	uint64_t before, after;

	for (int tries = 1; tries <= CLOCK_TRIES; tries++) {
		if (msr_get(fd, MSR_TSC, &before, e) < 0 ||
		    kvm_call(machine->vm_fd, KVM_GET_CLOCK, &now->kvmclock, e) < 0 ||
		    msr_get(fd, MSR_TSC, &after, e) < 0)
			return -1;
		now->tsc = before + (after - before) / 2;
		if ((uint64_t)ticks_to_ns(after - before, now->tsc_khz) <= tries * CLOCK_STEP_NS)
			break;
	}
	/* KVM gives the time of day only from Linux 5.16 on, and if the host's clock is the TSC. */
	if (!(now->kvmclock.flags & KVM_CLOCK_REALTIME)) {
		now->kvmclock.realtime = realtime_ns();
		now->kvmclock.flags |= KVM_CLOCK_REALTIME;
	}
	return 0;
}

/* The TSC has been running since it was restored. kvmclock joins it at the saved distance. */
static int align_kvmclock(struct machine *machine, const struct clocks *saved, struct err *e)
{
	struct clocks now = { .tsc_khz = saved->tsc_khz };
	uint64_t latency = 0; /* of setting the clock, as the last try showed it */

	for (int tries = 0; tries < CLOCK_TRIES; tries++) {
		if (read_clocks(machine, &now, e) < 0)
			return -1;

		const uint64_t expected = saved->kvmclock.clock +
					  ticks_to_ns(now.tsc - saved->tsc, saved->tsc_khz);
		const uint64_t lag = expected - now.kvmclock.clock;

		if (tries && min_u64(lag, -lag) <= tries * CLOCK_STEP_NS)
			break;
		/* The first try is slow for being the first, and teaches nothing. */
		latency = tries > 1 ? latency + lag : 0;
		if (kvm_call(machine->vm_fd, KVM_SET_CLOCK,
			     &(struct kvm_clock_data){ .clock = expected + latency }, e) < 0)
			return -1;
	}
	return 0;
}

/* Both clocks move, since guests on most hosts keep time by the TSC. */
static int advance_clocks(struct clocks *saved, struct err *e)
{
	const uint64_t now = realtime_ns();
	const uint64_t passed = now - min_u64(now, saved->kvmclock.realtime);

	if (!(saved->kvmclock.flags & KVM_CLOCK_REALTIME))
		return fail_as(e, ERR_INCOMPATIBLE,
			       "its host did not record the time of day with the guest's clock; "
			       "load it without clock_realtime");
	saved->kvmclock.clock += passed;
	saved->tsc += (unsigned __int128)passed * saved->tsc_khz / NS_PER_MS;
	return 0;
}

static int set_tsc(struct machine *machine, const struct clocks *saved, struct err *e)
{
	const struct vcpus *vcpus = &machine->vcpus;
	const uint32_t khz = saved->tsc_khz;
	uint32_t host_khz;

	if (get_tsc_khz(machine, &host_khz, e) < 0)
		return -1;

	uint64_t difference = max_u64(host_khz, khz) - min_u64(host_khz, khz);
	bool must_scale = difference * 1000000 > (uint64_t)khz * TSC_TOLERANCE_PPM;

	/* KVM would accept a faster TSC all the same, and let it run slow and then jump. */
	if (must_scale && !kvm_has(machine, KVM_CAP_TSC_CONTROL))
		return fail_as(e, ERR_INCOMPATIBLE,
			       "its TSC ran at %u kHz, and this host cannot scale its own from %u "
			       "kHz; take a new snapshot here",
			       khz, host_khz);
	for (unsigned i = 0; must_scale && i < vcpus->count; i++) {
		if (kvm_call(vcpus->all[i].fd, KVM_SET_TSC_KHZ, (unsigned long)khz, e) < 0)
			return wrap(e, "run a %u kHz clock on this %u kHz CPU", khz, host_khz);
	}

	/*
	 * KVM reads a write that is within a second of the last one as "keep these vCPUs in step".
	 * That gives them one offset, as we want, but before Linux 6.7 it would also tie a young
	 * guest to the zero of vCPU creation. A distant value first breaks that tie.
	 */
	if (msr_set(vcpus->all[0].fd, MSR_TSC, saved->tsc + BIT(40), e) < 0)
		return -1;
	for (unsigned i = 0; i < vcpus->count; i++) {
		if (msr_set(vcpus->all[i].fd, MSR_TSC, saved->tsc, e) < 0)
			return -1;
	}
	return 0;
}

static int get_xsave(int fd, struct vcpu_state *s, struct err *e)
{
	if (s->xsave_size > sizeof(struct kvm_xsave))
		return kvm_call(fd, KVM_GET_XSAVE2, s->xsave, e);
	return kvm_call(fd, KVM_GET_XSAVE, s->xsave, e);
}

/* MP state comes first, since reading it can change the LAPIC. Pending events come last. */
static int get_vcpu(struct vcpu *vcpu, struct vcpu_state *s, uint64_t tsc, struct err *e)
{
	const struct machine *machine = vcpu->machine;
	const int fd = vcpu->fd;

	s->cpuid.count = CPUID_ENTRIES_MAX;
	s->xsave_size = machine->arch->xsave_size;
	if (kvm_call(fd, KVM_GET_MP_STATE, &s->mp_state, e) < 0 ||
	    kvm_call(fd, KVM_GET_REGS, &s->regs, e) < 0 ||
	    kvm_call(fd, KVM_GET_SREGS, &s->sregs, e) < 0 || get_xsave(fd, s, e) < 0 ||
	    kvm_call(fd, KVM_GET_XCRS, &s->xcrs, e) < 0 ||
	    kvm_call(fd, KVM_GET_DEBUGREGS, &s->debugregs, e) < 0 ||
	    kvm_call(fd, KVM_GET_LAPIC, &s->lapic, e) < 0 ||
	    kvm_call(fd, KVM_GET_CPUID2, &s->cpuid, e) < 0 ||
	    msrs_list_saved(&s->msrs, machine->kvm_fd, &machine->arch->cpu.msrs, e) < 0 ||
	    msrs_get(fd, &s->msrs, e) < 0 || kvm_call(fd, KVM_GET_VCPU_EVENTS, &s->events, e) < 0)
		return -1;

	msrs_drop_defaults(&s->msrs);

	/* Older kernels leave the count as it was. No leaf but the first is number zero. */
	while (s->cpuid.count > 1 && s->cpuid.entries[s->cpuid.count - 1].function == 0)
		s->cpuid.count--;

	/* A deadline reads as zero once it has passed, maybe undelivered. Have it fire again. */
	for (uint32_t i = 0; i < s->msrs.count; i++) {
		if (s->msrs.entries[i].index == MSR_TSC_DEADLINE && s->msrs.entries[i].data == 0)
			s->msrs.entries[i].data = tsc;
	}
	return 0;
}

static int check_cpu(const struct vcpu_state *s, const struct cpu_model *offered, struct err *e)
{
	struct kvm_msr_entry *msr = msrs_find(&s->msrs, MSR_ARCH_CAPABILITIES);

	if (cpu_check_features(&s->cpuid, &offered->cpuid, e) < 0)
		return -1;
	if (msr && arch_capabilities_matter(&s->cpuid))
		return cpu_check_mitigations(msr->data, offered->arch_capabilities, e);
	return 0;
}

/* Older kernels save state of features that the guest was not shown, and others refuse it. */
static void drop_hidden_state(struct vcpu_state *s)
{
	struct kvm_msr_entry *msr = msrs_find(&s->msrs, MSR_ARCH_CAPABILITIES);

	if (msr && !cpuid_has_arch_capabilities(&s->cpuid))
		msr->data = 0;
	s->xsave[XSTATE_BV_WORD] &= cpuid_get(&s->cpuid, LEAF_XSAVE, 0, EAX) | XSTATE_X87_SSE;
}

/*
 * CPUID decides what the rest may hold. REGS clears pending exceptions, so it precedes the events.
 * SREGS holds the LAPIC's base, and the LAPIC's timer mode decides whether the deadline MSR sticks.
 */
static int set_vcpu(struct vcpu *vcpu, struct vcpu_state *s, struct err *e)
{
	const struct cpu_model *offered = &vcpu->machine->arch->cpu;
	const int fd = vcpu->fd;

	if (check_cpu(s, offered, e) < 0)
		return -1;
	drop_hidden_state(s);
	if (kvm_call(fd, KVM_SET_CPUID2, &s->cpuid, e) < 0 ||
	    kvm_call(fd, KVM_SET_MP_STATE, &s->mp_state, e) < 0 ||
	    kvm_call(fd, KVM_SET_REGS, &s->regs, e) < 0 ||
	    kvm_call(fd, KVM_SET_SREGS, &s->sregs, e) < 0 ||
	    kvm_call(fd, KVM_SET_XSAVE, s->xsave, e) < 0 ||
	    (cpuid_has_xsave(&s->cpuid) && kvm_call(fd, KVM_SET_XCRS, &s->xcrs, e) < 0) ||
	    kvm_call(fd, KVM_SET_DEBUGREGS, &s->debugregs, e) < 0 ||
	    kvm_call(fd, KVM_SET_LAPIC, &s->lapic, e) < 0 ||
	    msrs_set(fd, &s->msrs, &offered->msrs, e) < 0 ||
	    kvm_call(fd, KVM_SET_VCPU_EVENTS, &s->events, e) < 0)
		return kvm_refused_state(e);
	return 0;
}

/* A count, then that many of the kernel's structs. */
static void visit_table(struct visitor *v, uint32_t *count, uint32_t max, void *entries,
			size_t size)
{
	visit_u32(v, count);
	if (visit_require(v, *count <= max, "a table has %u entries", *count))
		visit_bytes(v, entries, *count * size);
}

/* The area is as large as the saving host's. The features that this one has all lie in its own. */
static void visit_xsave(struct visitor *v, struct vcpu_state *s, const struct arch *arch)
{
	const void *area = s->xsave;

	visit_blob(v, &area, &s->xsave_size);
	if (v->loading && !v->failed)
		memcpy(s->xsave, area, min_u64(s->xsave_size, arch->xsave_size));
}

static void visit_vcpu_state(struct visitor *v, struct vcpu_state *s, const struct arch *arch)
{
	visit_table(v, &s->cpuid.count, CPUID_ENTRIES_MAX, s->cpuid.entries,
		    sizeof(s->cpuid.entries[0]));
	visit_u32(v, &s->mp_state.mp_state);
	visit_bytes(v, &s->regs, sizeof(s->regs));
	visit_bytes(v, &s->sregs, sizeof(s->sregs));
	visit_bytes(v, &s->xcrs, sizeof(s->xcrs));
	visit_bytes(v, &s->debugregs, sizeof(s->debugregs));
	visit_bytes(v, &s->lapic, sizeof(s->lapic));
	visit_table(v, &s->msrs.count, MSRS_MAX, s->msrs.entries, sizeof(s->msrs.entries[0]));
	for (uint32_t i = 0; !v->failed && i < s->msrs.count; i++)
		visit_require(v, msr_is_saved(s->msrs.entries[i].index, &arch->cpu.msrs),
			      "it sets MSR %#x", s->msrs.entries[i].index);
	visit_bytes(v, &s->events, sizeof(s->events));
	visit_xsave(v, s, arch);
}

static void visit_vcpu(struct visitor *v, struct vcpu *vcpu, uint64_t tsc)
{
	const struct arch *arch = vcpu->machine->arch;
	scoped_heap struct vcpu_state *state = xzalloc(sizeof(*state) + arch->xsave_size);

	if (v->failed || (!v->loading && !visit_check(v, get_vcpu(vcpu, state, tsc, v->e))))
		return;
	visit_begin(v, "VCPU");
	visit_vcpu_state(v, state, arch);
	visit_end(v);
	if (v->loading && !v->failed)
		visit_check(v, set_vcpu(vcpu, state, v->e));
}

static void visit_clocks(struct visitor *v, struct machine *machine, struct clocks *clocks)
{
	if (!v->loading && visit_check(v, get_tsc_khz(machine, &clocks->tsc_khz, v->e)))
		visit_check(v, read_clocks(machine, clocks, v->e));
	visit_begin(v, "TIME");
	visit_u32(v, &clocks->tsc_khz);
	visit_u64(v, &clocks->tsc);
	visit_bytes(v, &clocks->kvmclock, sizeof(clocks->kvmclock));
	visit_require(v, clocks->tsc_khz != 0, "the TSC has no frequency");
	visit_end(v);
	if (v->loading && !v->failed && machine->advance_clock)
		visit_check(v, advance_clocks(clocks, v->e));
	if (v->loading && !v->failed && set_tsc(machine, clocks, v->e) < 0)
		visit_check(v, kvm_refused_state(v->e));
}

static void visit_irqchips(struct visitor *v, int vm_fd)
{
	visit_begin(v, "CHIP");
	for (uint32_t id = 0; id < KVM_NR_IRQCHIPS && !v->failed; id++) {
		struct kvm_irqchip state = { .chip_id = id };

		if (!v->loading)
			visit_check(v, kvm_call(vm_fd, KVM_GET_IRQCHIP, &state, v->e));
		visit_bytes(v, &state.chip, sizeof(state.chip));
		if (v->loading && !v->failed && kvm_call(vm_fd, KVM_SET_IRQCHIP, &state, v->e) < 0)
			visit_check(v, kvm_refused_state(v->e));
	}
	visit_end(v);
}

/* The TSC comes before the deadlines that refer to it, and the LAPICs before the IOAPIC. */
void arch_visit(struct visitor *v, struct machine *machine)
{
	struct clocks clocks = { 0 };

	visit_clocks(v, machine, &clocks);
	for (unsigned i = 0; i < machine->vcpus.count; i++)
		visit_vcpu(v, &machine->vcpus.all[i], clocks.tsc);
	visit_irqchips(v, machine->vm_fd);
	pit_visit(v, &machine->arch->pit);
	i8042_visit(v, &machine->arch->keyboard);
	if (v->loading && !v->failed && visit_check(v, align_kvmclock(machine, &clocks, v->e)))
		arch_paused(machine);
}
