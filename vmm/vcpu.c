#include "vmm/vcpu.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/thread.h"
#include "seccomp/install.h"
#include "vmm/arch.h"

static void on_kick(int signal)
{
}

void vcpus_install_signal(void)
{
	sigaction(SIGRTMIN, &(struct sigaction){ .sa_handler = on_kick }, NULL);
}

static void access_mmio(struct machine *machine, struct kvm_run *run)
{
	struct vcpu_metrics *exits = &metrics.vcpu;
	const bool writes = run->mmio.is_write;
	const uint64_t start = metric_clock();

	machine_mmio(machine, run->mmio.phys_addr, run->mmio.data, run->mmio.len, writes);
	metric_count(writes ? &exits->exit_mmio_write : &exits->exit_mmio_read);
	metric_add_duration(writes ? &exits->exit_mmio_write_agg : &exits->exit_mmio_read_agg,
			    start);
}

static void handle_exit(struct vcpu *vcpu)
{
	struct machine *machine = vcpu->machine;
	struct kvm_run *run = vcpu->run;

	switch (run->exit_reason) {
	case KVM_EXIT_MMIO:
		access_mmio(machine, run);
		break;
	case KVM_EXIT_FAIL_ENTRY:
		machine_end(machine, END_ERROR,
			    "KVM could not enter the guest (hardware reason %#llx)",
			    run->fail_entry.hardware_entry_failure_reason);
		break;
	case KVM_EXIT_INTERNAL_ERROR:
		machine_end(machine, END_ERROR,
			    "KVM could not go on running the guest (suberror %u)",
			    run->internal.suberror);
		break;
	default:
		if (!arch_handle_exit(vcpu))
			machine_end(machine, END_ERROR,
				    "the guest caused KVM exit %u, which has no handler",
				    run->exit_reason);
	}
}

/*
 * KVM finishes a port or MMIO access on the next entry, even one that immediate_exit turns back.
 * Leaving only on EINTR therefore never leaves an access half done.
 */
static void run_until_kicked(struct vcpu *vcpu)
{
	while (!machine_has_ended(vcpu->machine)) {
		if (ioctl(vcpu->fd, KVM_RUN, 0) == 0)
			handle_exit(vcpu);
		else if (errno == EINTR)
			return;
		else if (errno != EAGAIN) /* a secondary vCPU got its start-up signal */
			machine_end(vcpu->machine, END_ERROR, "run vCPU %u: %s", vcpu->index,
				    strerrordesc_np(errno));
	}
}

/* Returns false when the thread is to end. */
static bool await_order(struct vcpu *vcpu)
{
	struct vcpus *vcpus = &vcpu->machine->vcpus;

	pthread_mutex_lock(&vcpus->lock);
	vcpus->parked++;
	pthread_cond_signal(&vcpus->all_parked);
	while (vcpus->order == VCPUS_PARK ||
	       (vcpus->order == VCPUS_RUN && machine_has_ended(vcpu->machine)))
		pthread_cond_wait(&vcpus->order_changed, &vcpus->lock);
	vcpus->parked--;
	vcpu->run->immediate_exit = 0;

	bool go_on = vcpus->order == VCPUS_RUN;
	pthread_mutex_unlock(&vcpus->lock);
	return go_on;
}

static void *vcpu_thread(void *argument)
{
	struct vcpu *vcpu = argument;
	struct err e;

	thread_set_name(vcpu->name);
	if (vcpu->machine->host->use_seccomp && seccomp_install(&seccomp_vcpu, &e) < 0)
		machine_end(vcpu->machine, END_ERROR, "%s", e.text);
	while (await_order(vcpu))
		run_until_kicked(vcpu);
	return NULL;
}

int vcpus_create(struct machine *machine, struct err *e)
{
	struct vcpus *vcpus = &machine->vcpus;
	int run_size = ioctl(machine->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);

	if (run_size < 0)
		return fail_errno(e, "ask KVM for the size of a vCPU's shared page");
	*vcpus = (struct vcpus){
		.all = xzalloc(machine->config.vcpu_count * sizeof(struct vcpu)),
		.run_size = run_size,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.order_changed = PTHREAD_COND_INITIALIZER,
		.all_parked = PTHREAD_COND_INITIALIZER,
	};
	for (unsigned i = 0; i < machine->config.vcpu_count; i++) {
		struct vcpu *vcpu = &vcpus->all[i];
		scoped_fd fd = ioctl(machine->vm_fd, KVM_CREATE_VCPU, (unsigned long)i);

		if (fd < 0)
			return fail_errno(e, "create vCPU %u", i);
		vcpu->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (vcpu->run == MAP_FAILED)
			return fail_errno(e, "map vCPU %u", i);
		vcpu->machine = machine;
		vcpu->index = i;
		vcpu->fd = fd_take(&fd);
		(void)snprintf(vcpu->name, sizeof(vcpu->name), "fc_vcpu %u", i % VCPUS_MAX);
		vcpus->count++;
	}
	return 0;
}

static void give_order(struct vcpus *vcpus, int order)
{
	pthread_mutex_lock(&vcpus->lock);
	vcpus->order = order;
	pthread_mutex_unlock(&vcpus->lock);
	pthread_cond_broadcast(&vcpus->order_changed);
}

void vcpus_run(struct vcpus *vcpus)
{
	give_order(vcpus, VCPUS_RUN);
}

void vcpus_park(struct vcpus *vcpus)
{
	pthread_mutex_lock(&vcpus->lock);
	for (unsigned i = 0; vcpus->order == VCPUS_RUN && i < vcpus->thread_count; i++) {
		/* The flag stops an entry that is about to begin, and the signal one under way. */
		vcpus->all[i].run->immediate_exit = 1;
		pthread_kill(vcpus->all[i].thread, SIGRTMIN);
	}
	vcpus->order = VCPUS_PARK;
	while (vcpus->parked < vcpus->thread_count)
		pthread_cond_wait(&vcpus->all_parked, &vcpus->lock);
	pthread_mutex_unlock(&vcpus->lock);
}

int vcpus_start_threads(struct vcpus *vcpus, struct err *e)
{
	for (; vcpus->thread_count < vcpus->count; vcpus->thread_count++) {
		struct vcpu *vcpu = &vcpus->all[vcpus->thread_count];

		if (thread_start(&vcpu->thread, vcpu_thread, vcpu, e) < 0)
			return wrap(e, "vCPU %u", vcpu->index);
	}
	vcpus_park(vcpus);
	return 0;
}

void vcpus_destroy(struct vcpus *vcpus)
{
	if (vcpus->thread_count)
		give_order(vcpus, VCPUS_QUIT);
	for (unsigned i = 0; i < vcpus->thread_count; i++)
		pthread_join(vcpus->all[i].thread, NULL);
	for (unsigned i = 0; i < vcpus->count; i++) {
		munmap(vcpus->all[i].run, vcpus->run_size);
		close(vcpus->all[i].fd);
	}
	free(vcpus->all);
}
