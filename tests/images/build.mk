# Unpacked and not installed, since the package would start a registry on this machine.
$(B)/tests/docker-registry: | needs-images
	$(call step,DEB)
	$(Q)tests/images/fetch-registry $@

$(B)/tests/debian/index.json: tests/images/make-debian | needs-images
	$(call step,OCI)
	$(Q)tests/images/make-debian $(@D)

.PHONY: image-test
image-test: all $(B)/tests/docker-registry $(B)/tests/debian/index.json | needs-test needs-guest needs-images
	$(Q)$(PYTEST) tests/images
