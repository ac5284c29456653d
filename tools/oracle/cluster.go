package main

// What the API server and kube-scheduler do before the allocator is called.
// Their code is not a module that can be imported, so this part is our own.

import (
	"fmt"
	"reflect"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// A cluster is all that the allocator needs besides a node and a pod's claims.
type cluster struct {
	features  structured.Features
	classes   classList
	slices    []*resourcev1.ResourceSlice
	allocated structured.AllocatedState
	selectors *cel.Cache
}

func newCluster(p problem) *cluster {
	if p.Gates["DRADeviceTaints"] && p.Gates["DRADeviceTaintRules"] {
		applyTaintRules(p.Rules, p.Slices)
	}
	c := &cluster{
		features: allocatorFeatures(p.Gates),
		classes:  p.Classes,
		slices:   p.Slices,
		allocated: structured.AllocatedState{
			AllocatedDevices:         sets.New[structured.DeviceID](),
			AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
			AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
		},
		selectors: celCache(celFeatures(p.Gates)),
	}
	for _, claim := range p.Allocated {
		c.hold(claim.Status.Allocation)
	}
	return c
}

// hold marks the devices of an allocation as in use.
func (c *cluster) hold(allocation *resourcev1.AllocationResult) {
	for _, result := range allocation.Devices.Results {
		device := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		switch {
		case ptr.Deref(result.AdminAccess, false):
			// Admin access holds nothing.
		case c.features.ConsumableCapacity && result.ShareID != nil:
			c.allocated.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(device, result.ShareID))
			if result.ConsumedCapacity != nil {
				c.allocated.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(device, result.ConsumedCapacity))
			}
		default:
			c.allocated.AllocatedDevices.Insert(device)
		}
	}
}

type classList []*resourcev1.DeviceClass

func (classes classList) List() ([]*resourcev1.DeviceClass, error) { return classes, nil }

func (classes classList) Get(name string) (*resourcev1.DeviceClass, error) {
	for _, class := range classes {
		if class.Name == name {
			return class, nil
		}
	}
	return nil, fmt.Errorf("device class %s does not exist", name)
}

var celCaches = map[cel.Features]*cel.Cache{}

func celCache(features cel.Features) *cel.Cache {
	if celCaches[features] == nil {
		celCaches[features] = cel.NewCache(1000, features)
	}
	return celCaches[features]
}

func allocatorFeatures(gates map[string]bool) structured.Features {
	return withFields[structured.Features](map[string]bool{
		"AdminAccess":             gates["DRAAdminAccess"],
		"CompatibilityGroups":     gates["DRADeviceCompatibilityGroups"],
		"ConsumableCapacity":      gates["DRAConsumableCapacity"],
		"DerivedAttributes":       gates["DRADerivedAttributes"],
		"DeviceBindingAndStatus":  gates["DRADeviceBindingConditions"] && gates["DRAResourceClaimDeviceStatus"],
		"DeviceTaints":            gates["DRADeviceTaints"],
		"FractionalCapacityRange": gates["DRAFractionalCapacityRange"],
		"ListTypeAttributes":      gates["DRAListTypeAttributes"],
		"OptionalNodeOperations":  gates["DRAOptionalNodeOperations"],
		"PartitionableDevices":    gates["DRAPartitionableDevices"],
		"PrioritizedList":         gates["DRAPrioritizedList"],
	})
}

func celFeatures(gates map[string]bool) cel.Features {
	return withFields[cel.Features](map[string]bool{
		"EnableConsumableCapacity": gates["DRAConsumableCapacity"],
		"EnableListTypeAttributes": gates["DRAListTypeAttributes"],
	})
}

// withFields fills a struct of flags by name, because each release has other fields.
func withFields[T any](values map[string]bool) (flags T) {
	fields := reflect.ValueOf(&flags).Elem()
	for i := range fields.NumField() {
		name := fields.Type().Field(i).Name
		value, known := values[name]
		if !known {
			panic("no feature gate is mapped to " + name)
		}
		fields.Field(i).SetBool(value)
	}
	return flags
}

func applyDefaults(claims []*resourcev1.ResourceClaim) {
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			if exactly := request.Exactly; exactly != nil {
				defaultRequest(&exactly.AllocationMode, &exactly.Count, exactly.Tolerations)
			}
			for i := range request.FirstAvailable {
				alternative := &request.FirstAvailable[i]
				defaultRequest(&alternative.AllocationMode, &alternative.Count, alternative.Tolerations)
			}
		}
	}
}

func defaultRequest(mode *resourcev1.DeviceAllocationMode, count *int64, tolerations []resourcev1.DeviceToleration) {
	if *mode == "" {
		*mode = resourcev1.DeviceAllocationModeExactCount
	}
	if *mode == resourcev1.DeviceAllocationModeExactCount && *count == 0 {
		*count = 1
	}
	for i := range tolerations {
		if tolerations[i].Operator == "" {
			tolerations[i].Operator = resourcev1.DeviceTolerationOpEqual
		}
	}
}

// A taintRule is a DeviceTaintRule, whose API version differs between releases.
type taintRule struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta
	Spec     struct {
		DeviceSelector struct{ Driver, Pool, Device *string }
		Taint          resourcev1.DeviceTaint
	}
}

func applyTaintRules(rules []taintRule, slices []*resourcev1.ResourceSlice) {
	matches := func(wanted *string, name string) bool { return wanted == nil || *wanted == name }
	for _, rule := range rules {
		selector := rule.Spec.DeviceSelector
		for _, slice := range slices {
			if !matches(selector.Driver, slice.Spec.Driver) || !matches(selector.Pool, slice.Spec.Pool.Name) {
				continue
			}
			for i := range slice.Spec.Devices {
				if device := &slice.Spec.Devices[i]; matches(selector.Device, device.Name) {
					device.Taints = append(device.Taints, rule.Spec.Taint)
				}
			}
		}
	}
}
