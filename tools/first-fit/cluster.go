package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
)

// A cluster is what the loop reads of a workload.
type cluster struct {
	nodes     []*corev1.Node
	pods      []*corev1.Pod
	classes   classList
	slices    map[string][]*resourcev1.ResourceSlice // by node
	templates map[string]resourcev1.ResourceClaimSpec
	allocated structured.AllocatedState
}

type manifest struct {
	Kind         string
	Metadata     metav1.ObjectMeta
	Spec, Status json.RawMessage
}

func read(path string) *cluster {
	text, err := os.ReadFile(path)
	check(err)
	c := &cluster{
		slices:    map[string][]*resourcev1.ResourceSlice{},
		templates: map[string]resourcev1.ResourceClaimSpec{},
		allocated: structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID]()},
	}
	for _, item := range decode[struct{ Items []manifest }](text).Items {
		c.add(item)
	}
	return c
}

func (c *cluster) add(item manifest) {
	switch meta := item.Metadata; item.Kind {
	case "Node":
		c.nodes = append(c.nodes, &corev1.Node{ObjectMeta: meta})
	case "Pod":
		c.pods = append(c.pods, &corev1.Pod{ObjectMeta: meta, Spec: decode[corev1.PodSpec](item.Spec)})
	case "DeviceClass":
		c.classes = append(c.classes, &resourcev1.DeviceClass{ObjectMeta: meta, Spec: decode[resourcev1.DeviceClassSpec](item.Spec)})
	case "ResourceSlice":
		slice := &resourcev1.ResourceSlice{ObjectMeta: meta, Spec: decode[resourcev1.ResourceSliceSpec](item.Spec)}
		c.slices[*slice.Spec.NodeName] = append(c.slices[*slice.Spec.NodeName], slice)
	case "ResourceClaimTemplate":
		spec := decode[resourcev1.ResourceClaimTemplateSpec](item.Spec).Spec
		for _, request := range spec.Devices.Requests {
			// The API server's default.
			request.Exactly.AllocationMode = resourcev1.DeviceAllocationModeExactCount
		}
		c.templates[meta.Name] = spec
	case "ResourceClaim":
		c.hold(*decode[resourcev1.ResourceClaimStatus](item.Status).Allocation)
	default:
		log.Fatalf("%s %s: this kind is not read", item.Kind, meta.Name)
	}
}

func decode[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

// claimsOf makes a pod's claims from their templates. Pods that name the same templates have the same shape.
func (c *cluster) claimsOf(pod *corev1.Pod) (claims []*resourcev1.ResourceClaim, shape string) {
	for _, entry := range pod.Spec.ResourceClaims {
		template := *entry.ResourceClaimTemplateName
		meta := metav1.ObjectMeta{Name: pod.Name + "-" + entry.Name}
		claims = append(claims, &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: c.templates[template]})
		shape += template + " "
	}
	return claims, shape
}

func (c *cluster) hold(allocation resourcev1.AllocationResult) {
	for _, result := range allocation.Devices.Results {
		c.allocated.AllocatedDevices.Insert(structured.MakeDeviceID(result.Driver, result.Pool, result.Device))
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
