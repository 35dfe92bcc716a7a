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

void vcpu_threads_init(struct vcpu_threads *threads)
{
	*threads = (struct vcpu_threads){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.target_changed = PTHREAD_COND_INITIALIZER,
		.all_parked = PTHREAD_COND_INITIALIZER,
	};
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
		else if (errno == EAGAIN && vcpu->index == 0)
			machine_end(vcpu->machine, END_ERROR,
				    "KVM could not start its worker thread; raise the limit on "
				    "processes, such as the cgroup's pids.max");
		else if (errno != EAGAIN) /* a secondary vCPU got its start-up signal */
			machine_end(vcpu->machine, END_ERROR, "run vCPU %u: %s", vcpu->index,
				    strerrordesc_np(errno));
	}
}

/* Returns the vCPU to run, or NULL when the thread is to end. */
static struct vcpu *await_run(struct vcpu_threads *threads, unsigned index)
{
	struct vcpu *vcpu = NULL;

	pthread_mutex_lock(&threads->lock);
	threads->parked++;
	pthread_cond_signal(&threads->all_parked);
	while (index < threads->count && (!threads->running || machine_has_ended(threads->running)))
		pthread_cond_wait(&threads->target_changed, &threads->lock);
	threads->parked--;
	if (index < threads->count) {
		vcpu = &threads->running->vcpus.all[index];
		vcpu->run->immediate_exit = 0;
	}
	pthread_mutex_unlock(&threads->lock);
	return vcpu;
}

static void *vcpu_thread(void *argument)
{
	const struct vcpu_thread *self = argument;
	struct vcpu_threads *threads = &self->host->vcpu_threads;
	struct err e;

	thread_set_name(self->name);
	if (self->host->use_seccomp && seccomp_install(&seccomp_vcpu, &e) < 0)
		self->host->abandon("error", e.text);
	for (struct vcpu *vcpu; (vcpu = await_run(threads, self - threads->all));)
		run_until_kicked(vcpu);
	return NULL;
}

static void set_target(struct vcpu_threads *threads, struct machine *running, unsigned count)
{
	pthread_mutex_lock(&threads->lock);
	threads->running = running;
	threads->count = count;
	pthread_mutex_unlock(&threads->lock);
	pthread_cond_broadcast(&threads->target_changed);
}

int vcpu_threads_resize(struct machine_host *host, unsigned count, struct err *e)
{
	struct vcpu_threads *threads = &host->vcpu_threads;
	const unsigned before = threads->count;

	if (count != before)
		set_target(threads, NULL, count);
	for (unsigned i = count; i < before; i++)
		pthread_join(threads->all[i].id, NULL);
	for (unsigned i = before; i < count; i++) {
		struct vcpu_thread *thread = &threads->all[i];

		thread->host = host;
		(void)snprintf(thread->name, sizeof(thread->name), "fc_vcpu %u", i % VCPUS_MAX);
		if (thread_start(&thread->id, vcpu_thread, thread, e) < 0) {
			set_target(threads, NULL, i);
			return wrap(e, "vCPU %u", i);
		}
	}
	vcpus_park(threads);
	return 0;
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
		vcpus->count++;
	}
	return 0;
}

void vcpus_run(struct machine *machine)
{
	set_target(&machine->host->vcpu_threads, machine, machine->vcpus.count);
}

void vcpus_park(struct vcpu_threads *threads)
{
	pthread_mutex_lock(&threads->lock);
	for (unsigned i = 0; threads->running && i < threads->count; i++) {
		/* The flag stops an entry that is about to begin, and the signal one under way. */
		threads->running->vcpus.all[i].run->immediate_exit = 1;
		pthread_kill(threads->all[i].id, SIGRTMIN);
	}
	threads->running = NULL;
	while (threads->parked < threads->count)
		pthread_cond_wait(&threads->all_parked, &threads->lock);
	pthread_mutex_unlock(&threads->lock);
}

void vcpus_destroy(struct vcpus *vcpus)
{
	for (unsigned i = 0; i < vcpus->count; i++) {
		munmap(vcpus->all[i].run, vcpus->run_size);
		close(vcpus->all[i].fd);
	}
	free(vcpus->all);
}
