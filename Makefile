# make          the programs and libwick, in build/
# make guest    the guest kernel, the agent's initrd and the built-in image, in build/guest/
# make demo     boot, snapshot, and run commands in clones
# make test     unit tests, then whole programs with real guests
# make soak     the long tests
# make bench    timings; FIRECRACKER=PATH adds a peer
# make differential FIRECRACKER=PATH
#               compare the API and the flags with those of a real Firecracker
# make fuzz     ten minutes of each fuzzer; make fuzz-coverage shows what they reached
# make prove    the proof of address translation and the virtqueue; prove-mutants tests it
# make lint     formatting, static analysis and the include rule
#
# Each target installs the Debian packages that it lacks.

ifeq ($(filter -j%,$(MAKEFLAGS)),)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

ARCH := x86_64
B := build

CFLAGS ?= -O2 -g
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -pthread
WARNINGS := -Werror -Wall -Wextra -Wformat=2 -Wshadow -Wundef -Wvla -Wmissing-prototypes \
	-Wstrict-prototypes -Wimplicit-fallthrough -Wno-unused-parameter \
	-Wno-missing-field-initializers
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 -fPIE -fstack-protector-strong \
	-fstack-clash-protection -fcf-protection -ftrivial-auto-var-init=zero -fno-strict-aliasing \
	-ffunction-sections -fdata-sections -frecord-gcc-switches
STATIC := -static-pie -pthread -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections,--fatal-warnings
ifeq ($(ARCH),x86_64)
STATIC += -Wl,-z,pack-relative-relocs
endif
SANITIZERS := -O1 -g -fno-strict-aliasing -fsanitize=address,undefined -fno-sanitize-recover=all

sources = $(wildcard $(addsuffix /*.c,$(1)))
objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
sanitized = $(patsubst %.c,$(B)/sanitized/%.o,$(1))

MONITOR := $(call sources,api vmm vmm/$(ARCH) devices snapshot) seccomp/install.c
MONITOR_LIBRARIES := -ljansson -lsodium -luring
BASE := $(B)/obj/base.a

# V=1 shows the commands.
Q := $(if $(V),,@)
step = $(Q)mkdir -p $(@D) $(if $(V),,&& printf '  %-5s %s\n' $(1) $@)

.PHONY: all guest demo test unit-test soak bench lint format clean
all: $(B)/wick-vmm $(B)/wick-jailer $(B)/wick $(B)/wick-keeper $(B)/wick-import
guest: $(B)/guest/vmlinux $(B)/guest/initrd $(B)/guest/base.ext4

needs-%:
	$(Q)tools/install-packages $*

$(B)/obj/%.o: %.c Makefile | needs-build
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BASE): $(call objects,$(call sources,base))
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

define link
$(call step,LD)
$(Q)$(CC) $(STATIC) $(LDFLAGS) -o $@ $^ $(1)
endef

$(B)/wick-vmm: $(call objects,$(MONITOR) $(B)/seccomp-filters.c) $(BASE)
	$(call link,$(MONITOR_LIBRARIES))

# Only capng_change_id(), which is unused, wants these two. They would bring in NSS and dlopen().
WITHOUT_NSS := -Wl,--defsym=getpwuid=abort,--defsym=initgroups=abort
$(B)/wick-jailer: $(call objects,$(call sources,jailer)) $(BASE)
	$(call link,$(WITHOUT_NSS) -lcap-ng)

SANDBOX := $(call sources,sandbox parcel) \
	$(patsubst %,jailer/%.c,cell folder host journal landlock namespaces privileges report)
SANDBOX_LIBRARIES := $(WITHOUT_NSS) -lcap-ng -ljansson -lsodium -lxxhash
$(B)/wick: $(call objects,$(call sources,cli) $(SANDBOX)) $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

$(B)/wick-keeper: $(call objects,$(call sources,keeper) $(SANDBOX)) $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

# The one program with shared libraries: it needs the system's TLS and name service.
$(B)/wick-import: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-import: $(call objects,$(call sources,importer)) $(BASE)
	$(call link,-larchive -lcom_err -lcrypto -lcurl -lext2fs -ljansson -lz)

$(B)/wick-agent: $(call objects,$(call sources,agent parcel)) $(BASE)
	$(call link,-lxxhash)

$(B)/seccomp-compile: $(call objects,seccomp/compile.c)
	$(call link,-lseccomp)

$(B)/seccomp-filters.c: $(B)/seccomp-compile
	$(call step,GEN)
	$(Q)$< >$@

# The stamp changes, and the cache is asked again, when another source tree is named.
KERNEL_STAMP := $(B)/guest/.kernel-$(firstword $(shell echo '$(KERNEL_SOURCE)' | cksum))
$(KERNEL_STAMP):
	$(Q)mkdir -p $(@D) && rm -f $(B)/guest/.kernel-* && touch $@

$(B)/guest/vmlinux: $(wildcard guest-kernel-config/*) $(KERNEL_STAMP) | needs-build needs-guest
	$(Q)guest-kernel-config/build $(@D)

$(B)/guest/initrd: $(B)/wick-agent tools/make-initrd | needs-guest
	$(call step,CPIO)
	$(Q)tools/make-initrd $@ $<

$(B)/guest/base.ext4: tools/make-image | needs-guest
	$(call step,MKFS)
	$(Q)tools/make-image --journal 128M $@

demo: all guest
	$(Q)tools/with-kvm -- tools/demo

include libwick/build.mk
-include tests/build.mk bench/build.mk tools/lint.mk

clean:
	rm -rf $(B)

-include $(shell find $(B) -name '*.d' -not -path '*/venv/*' 2>/dev/null)
