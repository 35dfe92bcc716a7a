#include "vmm/aarch64/gic.h"

#include <inttypes.h>

#include "vmm/aarch64/layout.h"
#include "vmm/aarch64/platform.h"

/* A run of 32-bit registers. */
struct bank {
	uint32_t group, offset, words;
	uint32_t clearing; /* if writes only set bits: the offset of the registers to clear them */
};

#define DISTRIBUTOR KVM_DEV_ARM_VGIC_GRP_DIST_REGS
#define REDISTRIBUTOR KVM_DEV_ARM_VGIC_GRP_REDIST_REGS
#define CPU_INTERFACE KVM_DEV_ARM_VGIC_GRP_CPU_REGS
#define LINE_LEVELS KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO
#define V3_FRAME_SIZE (64 * KiB) /* a redistributor has two */
#define SGI_FRAME 0x10000

/* The registers that have @bits for each of @count interrupts from @first on. */
#define SPAN(group, base, clearing, bits, first, count)                \
	{ group, (base) + (first) * (bits) / 8, (count) * (bits) / 32, \
	  (clearing) ? (clearing) + (first) * (bits) / 8 : 0 }

/* Both versions lay these out alike. An interrupt's trigger decides what "pending" means. */
#define INTERRUPTS(group, frame, first, count)                                                   \
	SPAN(group, (frame) + 0x080, 0, 1, first, count),			/* IGROUPR */    \
		SPAN(group, (frame) + 0x100, (frame) + 0x180, 1, first, count), /* ISENABLER */  \
		SPAN(group, (frame) + 0x400, 0, 8, first, count),		/* IPRIORITYR */ \
		SPAN(group, (frame) + 0xc00, 0, 2, first, count),		/* ICFGR */      \
		SPAN(group, (frame) + 0x200, 0, 1, first, count),		/* ISPENDR */    \
		SPAN(group, (frame) + 0x300, 0, 1, first, count)		/* ISACTIVER */

/* Each list ends with an empty bank. KVM takes some writes only once IIDR has been written. */
static const struct bank v3_shared[] = {
	{ DISTRIBUTOR, 0x008, 1 },				     /* IIDR */
	{ DISTRIBUTOR, 0x000, 1 },				     /* CTLR */
	SPAN(DISTRIBUTOR, 0x6000, 0, 64, PRIVATE_IRQS, SHARED_IRQS), /* IROUTER */
	INTERRUPTS(DISTRIBUTOR, 0, PRIVATE_IRQS, SHARED_IRQS),
	{ LINE_LEVELS, PRIVATE_IRQS, 1 },
	{ 0 },
};

static const struct bank v3_private[] = {
	INTERRUPTS(REDISTRIBUTOR, SGI_FRAME, 0, PRIVATE_IRQS),
	{ LINE_LEVELS, 0, 1 },
	{ 0 },
};

static const struct bank v2_shared[] = {
	{ DISTRIBUTOR, 0x008, 1 },				   /* IIDR */
	{ DISTRIBUTOR, 0x000, 1 },				   /* CTLR */
	SPAN(DISTRIBUTOR, 0x800, 0, 8, PRIVATE_IRQS, SHARED_IRQS), /* ITARGETSR */
	INTERRUPTS(DISTRIBUTOR, 0, PRIVATE_IRQS, SHARED_IRQS),
	{ 0 },
};

static const struct bank v2_private[] = {
	INTERRUPTS(DISTRIBUTOR, 0, 0, PRIVATE_IRQS),
	{ DISTRIBUTOR, 0xf20, 4, 0xf10 }, /* SPENDSGIR: who sent each pending SGI */
	{ CPU_INTERFACE, 0x00, 3 },	  /* CTLR, PMR, BPR */
	{ CPU_INTERFACE, 0x1c, 1 },	  /* ABPR */
	{ CPU_INTERFACE, 0xd0, 4 },	  /* APR */
	{ 0 },
};

_Static_assert(SHARED_IRQS == 32, "one word has all their levels");

/* A GICv3's CPU interface is system registers. */
#define ICC(crn, crm, op2) (3 << 14 | (crn) << 7 | (crm) << 3 | (op2))
#define ICC_CTLR ICC(12, 12, 4)
#define ICC_PRIORITY_BITS(ctlr) (((ctlr) >> 8 & 7) + 1)

static const uint32_t v3_interface[] = {
	ICC(12, 12, 5), /* SRE */
	ICC(4, 6, 0),	/* PMR */
	ICC(12, 8, 3),	/* BPR0 */
	ICC(12, 12, 3), /* BPR1 */
	ICC(12, 12, 6), /* IGRPEN0 */
	ICC(12, 12, 7), /* IGRPEN1 */
};

static int access_attribute(int fd, bool writes, uint32_t group, uint64_t attribute, void *value,
			    struct err *e)
{
	const struct kvm_device_attr access = { .group = group,
						.attr = attribute,
						.addr = (uintptr_t)value };

	if (ioctl(fd, writes ? KVM_SET_DEVICE_ATTR : KVM_GET_DEVICE_ATTR, &access) < 0)
		return fail_errno(e, "%s the GIC's attribute %u.%#" PRIx64,
				  writes ? "write" : "read", group, attribute);
	return 0;
}

static int create_device(struct gic *gic, const struct machine *machine, struct err *e)
{
	struct kvm_create_device device = { KVM_DEV_TYPE_ARM_VGIC_V3 };

	gic->version = 3;
	if (ioctl(machine->vm_fd, KVM_CREATE_DEVICE, &device) < 0) {
		if (errno != ENODEV)
			return fail_errno(e, "create a GICv3");
		gic->version = 2;
		device.type = KVM_DEV_TYPE_ARM_VGIC_V2;
		if (kvm_call(machine->vm_fd, KVM_CREATE_DEVICE, &device, e) < 0)
			return wrap(e, "create a GICv3 or a GICv2");
	}
	gic->fd = (int)device.fd;
	return 0;
}

int gic_create(struct gic *gic, const struct machine *machine, struct err *e)
{
	if (create_device(gic, machine, e) < 0)
		return -1;

	const bool is_v3 = gic->version == 3;
	const uint64_t size = is_v3 ? 2 * V3_FRAME_SIZE * machine->vcpus.count :
				      KVM_VGIC_V2_CPU_SIZE;

	gic->distributor.address = GIC_DISTRIBUTOR;
	gic->distributor.size = is_v3 ? V3_FRAME_SIZE : KVM_VGIC_V2_DIST_SIZE;
	gic->per_cpu.address = GIC_DISTRIBUTOR - ALIGN_UP(size, V3_FRAME_SIZE);
	gic->per_cpu.size = size;
	if (access_attribute(gic->fd, true, KVM_DEV_ARM_VGIC_GRP_ADDR,
			     is_v3 ? KVM_VGIC_V3_ADDR_TYPE_DIST : KVM_VGIC_V2_ADDR_TYPE_DIST,
			     &gic->distributor.address, e) < 0 ||
	    access_attribute(gic->fd, true, KVM_DEV_ARM_VGIC_GRP_ADDR,
			     is_v3 ? KVM_VGIC_V3_ADDR_TYPE_REDIST : KVM_VGIC_V2_ADDR_TYPE_CPU,
			     &gic->per_cpu.address, e) < 0 ||
	    access_attribute(gic->fd, true, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0,
			     &(uint32_t){ PRIVATE_IRQS + SHARED_IRQS }, e) < 0)
		return -1;
	return access_attribute(gic->fd, true, KVM_DEV_ARM_VGIC_GRP_CTRL,
				KVM_DEV_ARM_VGIC_CTRL_INIT, NULL, e);
}

static void visit_attribute(struct visitor *v, int fd, uint32_t group, uint64_t attribute,
			    void *value, size_t size)
{
	if (!v->loading && !v->failed)
		visit_check(v, access_attribute(fd, false, group, attribute, value, v->e));
	visit_bytes(v, value, size);
	if (v->loading && !v->failed && access_attribute(fd, true, group, attribute, value, v->e))
		visit_check(v, kvm_refused_state(v->e));
}

/* @cpu is the upper half of an attribute. */
static void visit_banks(struct visitor *v, int fd, const struct bank *bank, uint64_t cpu)
{
	for (; bank->words; bank++) {
		for (uint32_t at = 0; at < bank->words * sizeof(at); at += sizeof(at)) {
			uint32_t value = UINT32_MAX;

			if (v->loading && !v->failed && bank->clearing)
				visit_check(v, access_attribute(fd, true, bank->group,
								cpu | (bank->clearing + at), &value,
								v->e));
			visit_attribute(v, fd, bank->group, cpu | (bank->offset + at), &value,
					sizeof(value));
		}
	}
}

static uint64_t visit_system_register(struct visitor *v, int fd, uint64_t attribute)
{
	uint64_t value = 0;

	visit_attribute(v, fd, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, attribute, &value, sizeof(value));
	return value;
}

static void visit_v3_cpu(struct visitor *v, int fd, const struct vcpu *vcpu)
{
	uint64_t affinity;

	if (v->failed || !visit_check(v, cpu_affinity(vcpu, &affinity, v->e)))
		return;

	const uint64_t cpu = (affinity >> 32 << 24 | (affinity & 0xffffff)) << 32;
	visit_banks(v, fd, v3_private, cpu);

	/* There is a bit for each priority that can be active, in up to four registers. */
	const uint64_t control = visit_system_register(v, fd, cpu | ICC_CTLR);
	const unsigned active_words = min_u64(BIT(ICC_PRIORITY_BITS(control)) / 32, 4);

	for (size_t i = 0; i < ARRAY_SIZE(v3_interface); i++)
		visit_system_register(v, fd, cpu | v3_interface[i]);
	for (unsigned i = 0; i < active_words; i++) {
		visit_system_register(v, fd, cpu | ICC(12, 8, 4 + i)); /* AP0Rn */
		visit_system_register(v, fd, cpu | ICC(12, 9, i));     /* AP1Rn */
	}
}

void gic_visit_version(struct visitor *v, const struct gic *gic)
{
	uint32_t version = gic->version;

	visit_u32(v, &version);
	if (!v->failed && version != gic->version)
		visit_check(v, fail_as(v->e, ERR_INCOMPATIBLE,
				       "the guest has a GICv%u, and this host gives a GICv%u; "
				       "take a new snapshot here",
				       version, gic->version));
}

void gic_visit(struct visitor *v, const struct gic *gic, const struct machine *machine)
{
	visit_begin(v, "GIC ");
	visit_banks(v, gic->fd, gic->version == 3 ? v3_shared : v2_shared, 0);
	for (unsigned i = 0; i < machine->vcpus.count; i++) {
		if (gic->version == 3)
			visit_v3_cpu(v, gic->fd, &machine->vcpus.all[i]);
		else
			visit_banks(v, gic->fd, v2_private, (uint64_t)i << 32);
	}
	visit_end(v);
}
