# Each suite has a cluster of its own: tools/realcluster's flags, then pytest's arguments. `make real-NAME` runs one.
, := ,
HEALTH := ResourceHealthStatus=true
ALPHA := DRAPartitionableDevices=true,DRADeviceTaints=true,DRAConsumableCapacity=true
ALPHA := $(ALPHA),DRAExtendedResource=true,DRADeviceBindingConditions=true

define suite
REAL_SUITES += real-$1
REAL_FILES += $(filter test_%.py,$3)
real-$1: .venv/installed-dev
	@tools/realcluster $2 -- $$(BIN)/python -m pytest -q -m real -p no:cacheprovider --durations=3 $(patsubst test_%.py,tests/real/test_%.py,$3)
endef

# The longest come first.
$(eval $(call suite,nri,--gates ReduceDefaultCrashLoopBackOffDecay=true,test_nri.py))
$(eval $(call suite,controller,--gates $(ALPHA),test_controller.py))
$(eval $(call suite,serve,--gates $(HEALTH),test_serve.py test_health.py test_api.py))
$(eval $(call suite,recovery,--gates $(ALPHA),test_recovery.py))
$(eval $(call suite,scheduler,--no-node --gates $(ALPHA),test_scheduler.py test_validation.py))
$(eval $(call suite,volumes,--no-node --gates StorageCapacityScoring=true --scheduler-args --vmodule=schedule_one=10,test_volumes.py))
$(eval $(call suite,placement,--no-node,test_placement.py))
$(eval $(call suite,why,--no-node --gates $(ALPHA),test_why.py))
$(eval $(call suite,fixes,--no-node --gates $(ALPHA),test_fixes.py))
$(eval $(call suite,rollout,--no-node,test_rollout.py))
$(eval $(call suite,drain,--no-node,test_drain.py))
$(eval $(call suite,make-room,--no-node,test_make_room.py))
$(eval $(call suite,admission,--no-node,test_deallocation.py test_admission.py test_config_policy.py))
$(eval $(call suite,live,--no-node,test_live.py))
$(eval $(call suite,cel,--no-node,test_cel.py test_gates.py))
$(eval $(call suite,stuck,,test_stuck.py))
$(eval $(call suite,device-plugin,,test_device_plugin.py))
$(eval $(call suite,why-device-plugin,,test_why_device_plugin.py))
$(eval $(call suite,kubelet,--gates $(HEALTH),test_kubelet.py))
$(eval $(call suite,credentials,,test_credentials.py test_tracing.py))
$(eval $(call suite,alpha,--gates $(HEALTH)$(,)$(ALPHA),test_serve.py test_health.py -k 'a_fault or partitions or dry_run'))
$(eval $(call suite,faults,--gates DRADeviceTaints=true,test_faults.py))
$(eval $(call suite,nvidia,--gates DRAExtendedResource=true,test_nvidia.py))
$(eval $(call suite,silence,,test_silence.py))
$(eval $(call suite,host,,test_host.py test_overlap.py test_control_plane_upgrade.py -k 'not partition'))
$(eval $(call suite,overlap,--gates DRAPartitionableDevices=true,test_overlap.py -k 'not renamed'))
$(eval $(call suite,controller-no-gates,,test_controller.py -k 'attached or reached'))
$(eval $(call suite,no-cdi,--no-cdi,test_no_cdi.py))
$(eval $(call suite,tutorial,,test_tutorial.py test_nri_runtime.py))
$(eval $(call suite,deploy,,test_usage.py test_deploy.py))
$(eval $(call suite,deployed,--gates DRADeviceBindingConditions=true,test_deployed_controller.py test_upgrade.py test_host_paths.py test_policy.py))
$(eval $(call suite,policy-1.30.3,--version 1.30.3 --no-node,test_policy.py))
$(eval $(call suite,bodies,--no-node --gates $(ALPHA),test_openapi.py test_patching.py test_protobuf.py))
$(eval $(call suite,structured,--version 1.30.3,test_structured.py))
$(eval $(call suite,classic,--version 1.31.4 --gates DRAControlPlaneController=true,test_classic.py))
$(eval $(call suite,device-plugin-1.29.4,--version 1.29.4,test_device_plugin.py -k released))
ALONE := DRAPartitionableDevices DRADeviceTaints DRAConsumableCapacity DRAExtendedResource DRADeviceBindingConditions
$(foreach g,$(ALONE) MaxUnavailableStatefulSet,$(eval $(call suite,gate-$g,--no-node --gates $g=true,test_gates.py)))
$(eval $(call suite,gate-beta-off,--no-node --gates DRAAdminAccess=false$(,)DRAPrioritizedList=false,test_gates.py))
$(foreach v,1.30.3 1.31.4 1.34.3,$(eval $(call suite,kubectl-$v,--version $v --no-node,test_kubectl.py)))
$(foreach v,1.31.4 1.32.3 1.33.4,$(eval $(call suite,dice-$v,--version $v,test_serve.py -k dice_reach)))

# It also runs an old kubelet against the current API server.
real-stuck: old-kubelet
.PHONY: old-kubelet
old-kubelet:
	@tools/realcluster --version 1.31.4 --install

FORGOTTEN := $(filter-out $(REAL_FILES),$(notdir $(wildcard tests/real/test_*.py)))

.PHONY: test-real test-real-gates $(REAL_SUITES)
# A cluster for each gate takes too long for CI, where real-cel has the same cases under the default gates.
GATE_SUITES := $(filter real-gate-%,$(REAL_SUITES))
test-real-gates: $(GATE_SUITES)

# Three at a time, since they mostly wait for Kubernetes.
test-real: .venv/installed-dev
	$(if $(FORGOTTEN),$(error no suite in tests/real/suites.mk runs $(FORGOTTEN)))
	$(MAKE) --no-print-directory --jobs 3 --output-sync --keep-going $(filter-out $(GATE_SUITES),$(REAL_SUITES))
