// First-fit is the fastest peer of `kubedevice plan`: a bare loop on upstream's allocator library.
//
//	first-fit FILE
//
// It reads a List from tools/make-workload, gives each pod the first node that
// has its devices, and prints the placements as JSON. The allocator sees one
// node's slices at a time. There is no validation, admission, filter or score.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"runtime/debug"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

// Those of Kubernetes 1.34, with the gates that bench/fleet.py turns on.
var features = structured.Features{AdminAccess: true, DeviceTaints: true, PartitionableDevices: true, PrioritizedList: true}

type placement struct {
	Name        string                        `json:"name"`
	Node        string                        `json:"node,omitempty"`
	Allocations []resourcev1.AllocationResult `json:"allocations,omitempty"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: first-fit FILE")
	}
	// A short run gains from collecting seldom, as `plan` does.
	debug.SetGCPercent(800)
	answer := map[string][]placement{"pods": read(os.Args[1]).place()}
	check(json.NewEncoder(os.Stdout).Encode(answer))
}

func (c *cluster) place() []placement {
	ctx, selectors := context.Background(), cel.NewCache(1000, cel.Features{})
	// No device is ever released, so a node that refuses some claims is not asked about the same again.
	next := map[string]int{}
	placements := make([]placement, len(c.pods))
	for i, pod := range c.pods {
		placements[i].Name = pod.Name
		claims, shape := c.claimsOf(pod)
		for ; next[shape] < len(c.nodes); next[shape]++ {
			node := c.nodes[next[shape]]
			allocator, err := structured.NewAllocator(ctx, features, c.allocated, c.classes, c.slices[node.Name], selectors)
			check(err)
			allocations, err := allocator.Allocate(ctx, node, claims)
			check(err)
			if len(allocations) == len(claims) {
				for _, allocation := range allocations {
					c.hold(allocation)
				}
				placements[i].Node, placements[i].Allocations = node.Name, allocations
				break
			}
		}
	}
	return placements
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
