// Package neutron_test runs the agent against an unmodified neutron-server, beside Neutron's own agent, and
// judges by packets. It needs root.
//
// The tests share one controller. Each is a scenario with hosts of its own, whose steps can also be run alone.
// With -short, the scenarios that keep starting the Python agent or the server are left out.
// Helpers are in the files named *_helpers_test.go.
package neutron_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) { agentlab.Main(m) }

// needLongRun leaves a scenario to "make test-matrix".
func needLongRun(t *testing.T) {
	t.Helper()
	testlab.NeedPlatform(t, testlab.Feature{Name: "a run without -short", Present: !testing.Short()})
}
