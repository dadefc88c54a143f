// Package extensions_test runs the bundled extensions against an unmodified neutron-server, and judges by
// packets. It needs root.
//
// The tests share one controller, and each adds hosts of its own.
package extensions_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/stack"
)

func TestMain(m *testing.M) { stack.Main(m) }

// host adds this suite's helpers to a compute host.
type host struct{ *stack.Compute }

func addHost(l *lab.Lab, config lab.AgentConfig) *host { return &host{stack.AddCompute(l, config)} }

// startHost adds a host whose agent runs with the extensions, firewall and extra settings of config.
func startHost(l *lab.Lab, config lab.AgentConfig) *host {
	h := addHost(l, config)
	h.StartOurs()
	return h
}
