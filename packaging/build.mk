PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

# Each program finds the others, and the guest's files, beside itself.
PRIVATE := $(PREFIX)/lib/wick
DOCS := $(PREFIX)/share/doc/wick
COMMANDS := wick wick-vmm wick-jailer
HELPERS := wick-keeper wick-egress wick-fs wick-import wick-service wick-ssh

# What has the installed paths in it is made apart for each choice of them.
STAGE := $(B)/installed/$(firstword $(shell echo '$(PREFIX) $(LIBDIR)' | cksum))
UNITS := wick.service wick-sandboxes.service
RELOCATED := $(UNITS) wick.apparmor libwick.3 debian/wick.preinst
RELOCATED += $(patsubst packaging/%,%,$(wildcard packaging/nomad/*))
STAGED := $(addprefix $(STAGE)/,$(RELOCATED) $(COMMANDS:=.1) $(SONAME) wick.pc)

$(addprefix $(STAGE)/,$(RELOCATED)): $(STAGE)/%: packaging/%
	$(call step,GEN)
	$(Q)sed -E 's,/usr/(bin|lib|share/doc)/wick,$(PREFIX)/\1/wick,g' $< >$@

summary-wick := run untrusted code in microVMs
summary-wick-vmm := a KVM microVM monitor that stands in for Firecracker
summary-wick-jailer := start wick-vmm in a jail

# The help is the same on both architectures, and only this machine's programs can give it.
.PHONY: native-programs
native-programs: $(if $(CROSS),,all)
	$(if $(CROSS),$(Q)$(MAKE) --no-print-directory ARCH=$(HOST_ARCH) all)

$(STAGE)/%.1: packaging/make-manual native-programs
	$(call step,MAN)
	$(Q)$< build/$* '$(summary-$*)' $(DOCS) >$@

$(STAGE)/$(SONAME): $(wildcard libwick/*) | needs-build
	$(Q)$(MAKE) --no-print-directory B=$(STAGE) CC='$(CC)' AR='$(AR)' CROSS= PROGRAMS=$(PRIVATE) \
		$(STAGE)/libwick.a $(STAGE)/libwick.so

$(STAGE)/wick.pc: $(B)/wick.pc
	$(call step,GEN)
	$(Q)sed 's,-I.*,-I$(PREFIX)/include,; s,-L[^ ]*,-L$(LIBDIR),' $< >$@

LINUX := $(or $(KERNEL_SOURCE),/usr/src/linux-source-6.12.tar.xz)
LINUX_LICENCE := COPYING LICENSES/exceptions/Linux-syscall-note LICENSES/preferred/GPL-2.0
$(B)/guest/kernel.licence: $(KERNEL_STAMP) | needs-guest
	$(call step,GEN)
	$(Q)if [ -d $(LINUX) ]; then (cd $(LINUX) && cat $(LINUX_LICENCE)); else \
		tar -xOf $(LINUX) --occurrence --no-anchored $(LINUX_LICENCE); fi >$@

# Times are kept, since a stored snapshot is made again when the kernel's or the initrd's changes.
put = $(Q)install -D -p -m $(1) -t '$(DESTDIR)$(2)' $(3)
put-as = $(Q)install -D -m 644 $(2) '$(DESTDIR)$(1)'

.PHONY: install uninstall deb
install: all guest $(STAGED) $(B)/guest/kernel.licence
	$(if $(DESTDIR),,$(Q)sh $(STAGE)/debian/wick.preinst upgrade)
	$(call put,755,$(PRIVATE),$(addprefix $(B)/,$(COMMANDS) $(HELPERS)))
	$(call put,755,$(PRIVATE)/guest,$(B)/guest/make-root $(B)/guest/ssh-helper)
	$(call put,644,$(PRIVATE)/guest,$(addprefix $(B)/guest/,$(KERNEL) initrd interpreter.py))
	$(call put,644,$(PRIVATE)/guest,$(addprefix $(B)/guest/,base.ext4 kernel.config kernel.licence))
	$(Q)cp -rfP --preserve=mode $(B)/emulator '$(DESTDIR)$(PRIVATE)'
	$(Q)chmod -R u=rwX,go=rX '$(DESTDIR)$(PRIVATE)/emulator'
	$(Q)install -d '$(DESTDIR)$(PREFIX)/bin'
	$(Q)ln -sf $(COMMANDS:%=../lib/wick/%) '$(DESTDIR)$(PREFIX)/bin'
	$(call put,644,$(LIBDIR),$(STAGE)/$(SONAME) $(STAGE)/libwick.a)
	$(Q)ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libwick.so'
	$(call put,644,$(LIBDIR)/pkgconfig,$(STAGE)/wick.pc)
	$(call put,644,$(PREFIX)/include,libwick/wick.h)
	$(call put,644,$(PREFIX)/share/man/man1,$(COMMANDS:%=$(STAGE)/%.1))
	$(call put,644,$(PREFIX)/share/man/man3,$(STAGE)/libwick.3)
	$(call put,644,$(PREFIX)/lib/systemd/system,$(UNITS:%=$(STAGE)/%))
	$(call put-as,$(PREFIX)/lib/sysusers.d/wick.conf,packaging/wick.sysusers)
	$(call put-as,$(PREFIX)/lib/tmpfiles.d/wick.conf,packaging/wick.tmpfiles)
	$(call put-as,$(PREFIX)/lib/udev/rules.d/60-wick.rules,packaging/wick.udev)
	$(call put-as,$(PREFIX)/share/bash-completion/completions/wick,packaging/wick.bash)
	$(call put-as,$(PREFIX)/share/wick/apparmor/wick,$(STAGE)/wick.apparmor)
	$(call put,644,$(PREFIX)/share/wick/container,$(addprefix packaging/container/,Dockerfile apparmor seccomp.json))
	$(call put,755,$(PREFIX)/share/wick/container,packaging/container/entrypoint)
	$(call put,644,$(PREFIX)/share/wick/nomad,$(STAGE)/nomad/*)
	$(call put,644,$(DOCS),README.md LICENSE)
	$(call put,644,$(DOCS)/docs,docs/*)
	$(call put,644,$(DOCS)/examples,libwick/examples/*.c)
	$(if $(DESTDIR),,$(Q)[ "$$(id -u)" != 0 ] || ldconfig)

uninstall:
	cd '$(DESTDIR)$(PREFIX)' && rm -rf lib/wick lib/wick.old-* share/wick share/doc/wick \
		$(COMMANDS:%=bin/%) $(COMMANDS:%=share/man/man1/%.1) share/man/man3/libwick.3 include/wick.h \
		$(UNITS:%=lib/systemd/system/%) lib/sysusers.d/wick.conf lib/tmpfiles.d/wick.conf \
		lib/udev/rules.d/60-wick.rules share/bash-completion/completions/wick
	cd '$(DESTDIR)$(LIBDIR)' && rm -f $(SONAME) libwick.so libwick.a pkgconfig/wick.pc

deb: | needs-deb
	$(Q)rm -rf $(B)/deb
	$(Q)$(MAKE) --no-print-directory install DESTDIR=$(abspath $(B))/deb/wick PREFIX=/usr \
		LIBDIR=/usr/lib/$(ARCH)-linux-gnu
	$(Q)packaging/make-debs $(B)/deb $(VERSION) $(ARCH)
