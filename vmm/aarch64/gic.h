/* KVM's interrupt controller: a GICv3, or else a GICv2. With no PCI there is no need for an ITS. */
#pragma once

#include "snapshot/visitor.h"

struct machine;

struct gic {
	int fd;
	uint32_t version;
	struct gic_frame {
		uint64_t address, size;
	} distributor, per_cpu; /* the redistributors, or the CPU interface */
};

/* Call it once every vCPU exists. */
must_check int gic_create(struct gic *gic, const struct machine *machine, struct err *e);
/* Comes before the vCPUs, whose ID registers would fail over it with a vaguer message. */
void gic_visit_version(struct visitor *v, const struct gic *gic);
/* Loading needs vCPUs that have their registers, since a GICv3 knows them by their MPIDRs. */
void gic_visit(struct visitor *v, const struct gic *gic, const struct machine *machine);
