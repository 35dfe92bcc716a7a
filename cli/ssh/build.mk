SSH := $(call sources,cli/ssh) cli/dispatch.c cli/emulate.c cli/foreground.c cli/print.c \
	cli/subcommand_options.c

$(B)/wick-ssh: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-ssh: $(call objects,$(SSH) $(SANDBOX)) $(BASE)
	$(call link,-lssh $(SANDBOX_LIBRARIES))

# It is stripped, since a guest keeps it in memory.
$(B)/guest/ssh-helper: $(call objects,$(call sources,guest/ssh) guest/agent/user.c proto/address.c) $(BASE)
	$(call link,-s -lresolv)

all: $(B)/wick-ssh
guest: $(B)/guest/ssh-helper
