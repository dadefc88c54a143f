// Package extensions_test runs the bundled extensions against an unmodified neutron-server, and judges by
// packets. It needs root.
//
// The tests share one controller, and each adds hosts of its own.
package extensions_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) { agentlab.Main(m) }

// host adds this suite's helpers to a compute host.
type host struct{ *agentlab.Compute }

func addHost(l *cloudlab.Lab, config cloudlab.AgentConfig) *host {
	return &host{agentlab.AddCompute(l, config)}
}

// startHost adds a host whose agent runs with the extensions, firewall and extra settings of config.
func startHost(l *cloudlab.Lab, config cloudlab.AgentConfig) *host {
	h := addHost(l, config)
	h.StartOurs()
	return h
}
