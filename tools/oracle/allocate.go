package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"
)

const filterTimeout = 10 * time.Second

// An outcome is what one call to the allocator ended in.
type outcome struct {
	Verdict     string                        `json:"verdict"`
	Message     string                        `json:"message,omitempty"`
	Allocations []resourcev1.AllocationResult `json:"allocations,omitempty"`
}

// allocate finds devices for the claims of one pod on one node, and takes none.
func (c *cluster) allocate(node *corev1.Node, claims []*resourcev1.ResourceClaim) (result outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			result = outcome{Verdict: "panic", Message: fmt.Sprint(cause)}
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), filterTimeout)
	defer cancel()

	allocator, err := structured.NewAllocator(ctx, c.features, c.allocated, c.classes, c.slices, c.selectors)
	if err != nil {
		log.Fatalf("creating the allocator: %v", err)
	}
	allocations, err := allocator.Allocate(ctx, node, claims)
	switch {
	case ctx.Err() != nil:
		return outcome{Verdict: "timeout"}
	case errors.Is(err, structured.ErrFailedAllocationOnNode):
		return outcome{Verdict: "does-not-fit", Message: err.Error()}
	case err != nil:
		return outcome{Verdict: "error", Message: err.Error()}
	case len(allocations) != len(claims):
		return outcome{Verdict: "does-not-fit"}
	}
	return outcome{Verdict: "fits", Allocations: allocations}
}
