SDK := $(B)/venv/sdk

$(SDK)/ready: $(addprefix tests/service/,requirements.txt package.json package-lock.json) | needs-sdk
	$(call step,PIP)
	$(Q)rm -rf $(SDK) && /usr/bin/python3 -m venv $(SDK) && $(SDK)/bin/pip install -q -r $<
	$(Q)cp $(filter %.json,$^) $(SDK) && cd $(SDK) && npm ci --silent --ignore-scripts
	$(Q)touch $@

$(B)/tests/built-in/images: tests/service/make-images guest/templates/make-root | all guest needs-images
	$(call step,MKFS)
	$(Q)tests/service/make-images $(B)/wick $@

SERVICE_FILES := all guest $(SDK)/ready $(B)/tests/built-in/images

# The clients run here, and start the emulated host for the service themselves.
.PHONY: service-test service-soak
service-test: $(SERVICE_FILES) | needs-test
	$(Q)$(SDK)/bin/python -B -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS) -m 'not soak' \
		--ignore-glob '*/test_fleet_*' tests/service

service-soak: $(SERVICE_FILES) | needs-test
	$(Q)$(SDK)/bin/python -B -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS) -m soak tests/service

# FLEET_TOOLS may name another folder that has nomad and weed.
FLEET_TOOLS ?= $(B)/fleet-tools/bin
$(B)/fleet-tools/bin:
	$(call step,CONDA)
	$(Q)command -v micromamba >/dev/null || \
		{ echo 'Install micromamba, or name a folder with nomad and weed in FLEET_TOOLS.'; false; }
	$(Q)micromamba create -q -y -p $(abspath $(@D)) -c conda-forge nomad=1.11 seaweedfs

# Always on the emulated host, since Nomad wants root and takes over cgroups.
THROUGH_GATEWAY := commands files life_cycle network tenants revocation host_header javascript interpreter
THROUGH_GATEWAY += fleet_set_up fleet_gateway fleet_migration fleet_bucket
ON_FLEET = WICK_EMULATE=1 $(SDK)/bin/python -B -m pytest --fleet=$(FLEET_TOOLS) $(PYTEST_ARGS)
.PHONY: test-fleet bench-fleet
test-fleet: $(SERVICE_FILES) | needs-test $(FLEET_TOOLS)
	$(Q)$(ON_FLEET) -m 'not soak and not alone' $(THROUGH_GATEWAY:%=tests/service/test_%.py)

bench-fleet: $(SERVICE_FILES) | needs-test $(FLEET_TOOLS)
	$(Q)$(ON_FLEET) -s tests/service/measure_fleet.py
