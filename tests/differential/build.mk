.PHONY: differential
differential: all guest $(B)/tests/probe.ext4 | needs-test
	$(if $(FIRECRACKER),,$(error there is nothing to compare with; add FIRECRACKER=PATH))
	$(Q)tools/with-kvm -- $(PYTEST) tests/differential --firecracker=$(abspath $(FIRECRACKER))
