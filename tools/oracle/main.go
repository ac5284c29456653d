// The oracle asks upstream's allocator library how it allocates claims.
//
// It reads problems from standard input and writes an answer for each, both as
// one JSON object per line. Around the library it does what the API server and
// kube-scheduler would: it applies defaults, maps feature gates to the
// library's features, applies DeviceTaintRules and counts allocated devices.
//
// `make oracle` builds it once for each release of the library.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// A problem is a cluster and the claims of one pod.
type problem struct {
	Gates     map[string]bool
	Nodes     []*corev1.Node
	Classes   classList
	Slices    []*resourcev1.ResourceSlice
	Rules     []taintRule
	Allocated []*resourcev1.ResourceClaim
	Claims    []*resourcev1.ResourceClaim
	// Tries is how often each node is asked at most, for releases that take pools in a random order.
	Tries int
}

func main() {
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	// A field that this release lacks would otherwise be dropped in silence.
	input.DisallowUnknownFields()
	for {
		var next problem
		if err := input.Decode(&next); err == io.EOF {
			return
		} else if err != nil {
			log.Fatalf("reading a problem: %v", err)
		}
		if err := output.Encode(solve(next)); err != nil {
			log.Fatalf("writing an answer: %v", err)
		}
	}
}

// retryTime limits the tries on one node, as a few problems take seconds each time.
const retryTime = 5 * time.Second

// solve returns the different outcomes that were seen on each node.
func solve(p problem) map[string][]outcome {
	cluster := newCluster(p)
	applyDefaults(p.Claims)
	answer := map[string][]outcome{}
	for _, node := range p.Nodes {
		deadline := time.Now().Add(retryTime)
		for try := 0; try == 0 || (try < p.Tries && time.Now().Before(deadline)); try++ {
			found := withoutShareIDs(cluster.allocate(node, p.Claims))
			same := func(other outcome) bool { return reflect.DeepEqual(found, other) }
			if !slices.ContainsFunc(answer[node.Name], same) {
				answer[node.Name] = append(answer[node.Name], found)
			}
		}
	}
	return answer
}

// withoutShareIDs keeps only whether a result has a share ID, since its value is random.
func withoutShareIDs(found outcome) outcome {
	for _, allocation := range found.Allocations {
		for _, device := range allocation.Devices.Results {
			if device.ShareID != nil {
				*device.ShareID = "shared"
			}
		}
	}
	return found
}
