# The engines are on the emulated host's scratch disk, and run nowhere else.
CONTAINER_HOST := $(B)/tests/container-host.ext4

.PHONY: test-containers
test-containers: | needs-test needs-images needs-emulator
	$(Q)$(MAKE) --no-print-directory deb
	$(Q)tests/containers/make-host $(B)/deb $(CONTAINER_HOST)
	$(Q)modules=$$(tools/emulated-host/build)/container-modules && \
		tools/kvm-host --memory 6144 --scratch $(CONTAINER_HOST) -- \
		env CONTAINER_MODULES="$$modules" $(PYTEST) tests/containers
	$(Q)rm $(CONTAINER_HOST)
