// Package extensions_test runs the bundled extensions against an unmodified neutron-server, and judges by
// packets. It needs root.
//
// The tests share one controller, and each adds hosts of its own.
package extensions_test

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

// host is a compute host with our agent.
type host struct {
	*lab.Host
	rig.Control
	agent *lab.Process
	// args name the configuration files, which lab.Host.Configure rewrites in place.
	args []string
}

// addHost adds a host on which the agent is ready to start.
func addHost(l *lab.Lab, config lab.AgentConfig) *host {
	h := &host{Host: l.AddHost()}
	h.Control = rig.NewControl(l.T(), h.Dir)
	h.args = h.Configure(config)
	h.agent = h.Prepare("l2agent", rig.Self(l.T(), rig.AgentName), h.args...)
	rig.CheckLog(l.T(), h.agent)
	return h
}

// startHost adds a host whose agent runs with the extensions, firewall and extra settings of config.
func startHost(l *lab.Lab, config lab.AgentConfig) *host {
	h := addHost(l, config)
	h.start()
	return h
}

// start starts the agent and waits until it has synced.
func (h *host) start() {
	h.agent.Start()
	h.AwaitSynced()
}
