# make          the programs and libwick, in build/
# make guest    the guest kernel, the agent's initrd and the built-in image, in build/guest/
# make demo     boot, snapshot, and run commands in clones
# make install  under PREFIX, by default /usr/local, and DESTDIR; make uninstall removes it
# make deb      Debian packages, in build/deb/
# make test     unit tests, then whole programs with real guests
# make soak     the long tests, with make test-hosts, test-intel, test-package and test-fleet
# make bench    timings; FIRECRACKER=PATH adds a peer
# make differential FIRECRACKER=PATH
#               compare the API and the flags with those of a real Firecracker
# make fuzz     ten minutes of each fuzzer; make fuzz-coverage shows what they reached
# make prove    the proof of address translation and the virtqueue; prove-mutants tests it
# make ARCH=aarch64 ...
#               the same for the other architecture, in build/aarch64/; make test-aarch64 tests it
# make lint     formatting, static analysis and the include rule
#
# Each target installs the Debian packages that it lacks.

ifeq ($(filter -j%,$(MAKEFLAGS)),)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

HOST_ARCH := $(shell uname -m)
ARCH := $(HOST_ARCH)
B := build
HOST_CC := $(CC)
include vmm/$(ARCH)/build.mk

# The other architecture's libraries and programs are unpacked under $(ROOT).
ifneq ($(ARCH),$(HOST_ARCH))
B := build/$(ARCH)
CROSS := $(ARCH)-linux-gnu-
ROOT := $(B)/root
CC := $(CROSS)gcc --sysroot=$(abspath $(ROOT)) -isystem $(ROOT)/usr/include/$(CROSS:-=) \
	-isystem $(ROOT)/usr/include -B$(ROOT)/usr/lib/$(CROSS:-=)
AR := $(CROSS)ar
endif
export WICK_ARCH := $(ARCH)

CFLAGS ?= -O2 -g
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -pthread
WARNINGS := -Werror -Wall -Wextra -Wformat=2 -Wshadow -Wundef -Wvla -Wmissing-prototypes \
	-Wstrict-prototypes -Wimplicit-fallthrough -Wno-unused-parameter \
	-Wno-missing-field-initializers
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 -fPIE -fstack-protector-strong \
	-fstack-clash-protection $(ARCH_HARDENING) -ftrivial-auto-var-init=zero -fno-strict-aliasing \
	-ffunction-sections -fdata-sections -frecord-gcc-switches
STATIC := -static-pie -pthread -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections,--fatal-warnings
STATIC += $(ARCH_LINKING)
SANITIZERS := -O1 -g -fno-strict-aliasing -fsanitize=address,undefined -fno-sanitize-recover=all

sources = $(wildcard $(addsuffix /*.c,$(1)))
objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
sanitized = $(patsubst %.c,$(B)/sanitized/%.o,$(1))

DEVICES := $(call sources,devices devices/*)
MONITOR := $(call sources,api vmm vmm/$(ARCH) snapshot) $(DEVICES) seccomp/install.c
MONITOR_LIBRARIES := -ljansson -lsodium -luring $(ARCH_LIBRARIES)
BASE := $(B)/obj/base.a

# V=1 shows the commands.
Q := $(if $(V),,@)
step = $(Q)mkdir -p $(@D) $(if $(V),,&& printf '  %-5s %s\n' $(1) $@)

.PHONY: all guest demo test unit-test soak bench lint format clean
all: $(B)/wick-vmm $(B)/wick-jailer $(B)/wick $(B)/wick-keeper $(B)/wick-import $(B)/wick-egress
all: $(B)/wick-fs
guest: $(B)/guest/$(KERNEL) $(B)/guest/initrd $(B)/guest/base.ext4
guest: $(B)/guest/make-root $(B)/guest/interpreter.py
EMULATOR := $(addprefix tools/,apt-for foreign-root install-packages kvm-host) $(wildcard tools/emulated-host/*)
guest: $(EMULATOR:tools/%=$(B)/emulator/%)

needs-%:
	$(Q)tools/install-packages $*

.PHONY: needs-build needs-emulator
needs-build:
	$(Q)tools/install-packages build $(if $(CROSS),cross-$(ARCH))
ifdef CROSS
	$(Q)mkdir -p $(B) && root=$$(tools/foreign-root) && ln -sfn "$$root" $(ROOT)
endif

needs-emulator:
	$(Q)tools/install-packages emulator qemu-$(ARCH)

$(B)/obj/%.o: %.c Makefile | needs-build
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BASE): $(call objects,$(call sources,base base/*))
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

define link
$(call step,LD)
$(Q)$(CC) $(STATIC) $(LDFLAGS) -o $@ $^ $(1)
endef

# The jailer copies the monitor at each start, so every page of it costs time. The control code
# runs too seldom to repay being large.
CONTROL_CODE := $(call sources,api jailer vmm vmm/$(ARCH) devices/platform) devices/config.c \
	$(wildcard devices/net/mmds*.c) $(patsubst %,snapshot/%.c,output_file state_file visit_fields) \
	$(patsubst %,base/%.c,err file_ref flags json_fields log net/http)
$(call objects,$(CONTROL_CODE)): CFLAGS += -Os

# No thread of the monitor is cancelled or calls pthread_exit(), so nothing in it unwinds a stack.
# Without their index only a debugger reads the unwinding tables, and they can be stripped.
$(B)/wick-vmm: $(call objects,$(MONITOR) $(B)/seccomp-filters.c) $(BASE)
	$(call link,-Xlinker --no-eh-frame-hdr $(MONITOR_LIBRARIES))

$(B)/wick-jailer: $(call objects,$(call sources,jailer)) $(BASE)
	$(call link)

RULES := $(patsubst %,proto/%.c,address host_pattern network_rule network_usage)
AGENT_PROTOCOL := $(call sources,proto/archive) proto/channel.c proto/stream.c
WORKSPACE := $(call sources,sandbox/workspace sandbox/workspace/git) proto/guard_rules.c
SANDBOX := $(call sources,sandbox $(addprefix sandbox/,audit cgroup exec image mounts network store)) \
	sandbox/keeper/client.c $(WORKSPACE) $(AGENT_PROTOCOL) $(RULES)
JAIL := $(patsubst %,jailer/%.c,bind_mounts dir host_features landlock minimal_jail namespaces privileges undo_log)
SANDBOX_LIBRARIES := -ljansson -lsodium -lxxhash
$(B)/wick: $(call objects,$(call sources,cli) $(SANDBOX) $(JAIL)) $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

$(B)/wick-keeper: $(call objects,$(call sources,sandbox/keeper libwick/worker) $(SANDBOX) $(JAIL)) $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

# This and wick-egress have shared libraries: they need the system's TLS and name service.
$(B)/wick-import: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-import: $(call objects,$(call sources,sandbox/importer)) $(BASE)
	$(call link,-larchive -lcom_err -lcrypto -lcurl -lext2fs -ljansson -lz)

FILE_SERVER := $(call sources,fs proto/archive) proto/guard_rules.c
$(B)/wick-fs: $(call objects,$(FILE_SERVER) seccomp/install.c $(B)/seccomp-filters.c) $(BASE)
	$(call link,-lxxhash)

AGENT := $(call sources,guest/agent guest/agent/*) proto/address.c $(AGENT_PROTOCOL)
$(B)/wick-agent: $(call objects,$(AGENT)) $(BASE)
	$(call link,-lxxhash)

POLICIES := -Iseccomp/policies/$(ARCH)
POLICY_COMPILER := $(patsubst %,$(B)/host/seccomp/%.o,compile emit policy verify)
$(POLICY_COMPILER): $(B)/host/%.o: %.c Makefile | needs-build $(if $(CROSS),$(B)/target/asm)
	$(call step,CC)
	$(Q)$(HOST_CC) $(LANGUAGE) $(WARNINGS) $(POLICIES) $(if $(CROSS),-isystem $(B)/target) \
		-MMD -MP -c -o $@ $<

$(B)/target/asm: | needs-build
	$(Q)mkdir -p $(@D) && ln -sfn ../root/usr/include/$(ARCH)-linux-gnu/asm $@

$(B)/seccomp-compile: $(POLICY_COMPILER)
	$(call step,LD)
	$(Q)$(HOST_CC) -o $@ $(POLICY_COMPILER) -lseccomp

$(B)/seccomp-filters.c: $(B)/seccomp-compile
	$(call step,GEN)
	$(Q)$< >$@

# The stamp changes, and the cache is asked again, when another source tree is named.
KERNEL_STAMP := $(B)/guest/.kernel-$(firstword $(shell echo '$(KERNEL_SOURCE)' | cksum))
$(KERNEL_STAMP):
	$(Q)mkdir -p $(@D) && rm -f $(B)/guest/.kernel-* && touch $@

$(B)/guest/$(KERNEL): $(wildcard guest-kernel-config/*) $(KERNEL_STAMP) | needs-build needs-guest
	$(Q)guest-kernel-config/build $(@D) $(ARCH)

$(B)/guest/initrd: $(B)/wick-agent tools/make-initrd | needs-guest
	$(call step,CPIO)
	$(Q)tools/make-initrd $@ $<

$(B)/guest/base.ext4: tools/make-image | needs-build needs-guest
	$(call step,MKFS)
	$(Q)tools/make-image --journal 128M $@

$(B)/guest/make-root $(B)/guest/interpreter.py: $(B)/guest/%: guest/templates/%
	$(call step,CP)
	$(Q)cp $< $@

$(B)/emulator/%: tools/%
	$(call step,CP)
	$(Q)cp $< $@

demo: all guest
	$(Q)tools/with-kvm -- tools/demo

include cli/ssh/build.mk egress/build.mk libwick/build.mk service/build.mk packaging/build.mk
-include tests/build.mk bench/build.mk tools/lint.mk

clean:
	rm -rf $(B)

-include $(shell find $(B) -name '*.d' -not -path '*/venv/*' 2>/dev/null)
