// Package neutron_test runs the agent against an unmodified neutron-server, beside Neutron's own agent, and
// judges by packets. It needs root.
//
// The tests share one controller. Each is a scenario with hosts of its own, whose steps can also be run alone.
// Helpers are in the files named *_helpers_test.go.
package neutron_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/lab"
	"github.com/l2agent/l2agent/test/internal/rig"
)

var cloud = lab.Share(lab.Options{Controller: true})

func TestMain(m *testing.M) {
	rig.BecomeAgent()
	defer cloud.Close()
	m.Run()
}

// step runs a subtest, to which the lab and the helpers report meanwhile. What it adds to the lab goes when it ends.
func step(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		cloud.Get(t)
		f(t)
	})
}
