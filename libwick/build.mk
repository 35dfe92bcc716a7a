# PROGRAMS is where the library looks for wick-keeper unless it is told.
PROGRAMS ?= $(abspath $(B))
SONAME := libwick.so.1
VERSION := $(shell sed -n 's/.*WICK_VERSION "\(.*\)"/\1/p' base/version.h)
LIBRARY := $(call objects,$(call sources,libwick))

$(LIBRARY): override CPPFLAGS += -fPIC -DWICK_PROGRAMS='"$(PROGRAMS)"'

$(B)/libwick.a: $(LIBRARY)
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(B)/libwick.so: $(LIBRARY) libwick/libwick.map
	$(call step,LD)
	$(Q)$(CC) $(subst -static-pie,-shared,$(STATIC)) $(LDFLAGS) -o $(B)/$(SONAME) $(LIBRARY) \
		-Wl,-soname,$(SONAME),--version-script=libwick/libwick.map,--no-undefined
	$(Q)ln -sf $(SONAME) $@

$(B)/wick.pc: base/version.h libwick/build.mk
	$(call step,GEN)
	$(Q)printf '%s\n' 'Name: wick' 'Description: Sandboxes in KVM microVMs' 'Version: $(VERSION)' \
		'Cflags: -I$(abspath libwick)' 'Libs: -L$(abspath $(B)) -lwick' >$@

all: $(B)/libwick.a $(B)/libwick.so $(B)/wick.pc
