// Package inspect answers for a running agent: status, metrics, and agentctl's requests.
//
// The loop publishes its ports and its progress in a State, so an answer never waits for a pass. All is safe for
// concurrent use.
package inspect

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/inspect/drops"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Inspector reads the parts of one agent.
type Inspector struct {
	Config      *config.Config
	DB          *vswitch.Switch
	Source      source.Source
	Bridges     *topology.Topology
	Extensions  *extmgr.Manager
	Tasks       *reconcile.Tasks
	State       *State
	Events      *events.Journal
	DropWatcher *drops.Watcher
	// TrunkBridges lists the bridges of trunks.
	TrunkBridges func() []*flowmgr.Bridge
	// IptablesPreview says, in a dry run, what a start would do to iptables.
	IptablesPreview func() []string
	// Invalidate has the loop make everything again, and Bell asks it for a pass.
	Invalidate func()
	Bell       wake.Bell
	Log        *logrus.Entry
}

// bridge is one whose flows an operator can see.
type bridge struct {
	*flowmgr.Bridge
	role pipeline.Role
}

// shownBridges lists br-int first.
func (in *Inspector) shownBridges() (all []bridge) {
	for _, br := range slices.Backward(in.Bridges.All) {
		all = append(all, bridge{br.Bridge, br.Role})
	}
	for _, br := range in.TrunkBridges() {
		// These come and go with their guests. If the switch is away, br-int shows it.
		if br.Connected() {
			all = append(all, bridge{br, pipeline.Trunk})
		}
	}
	return all
}

// BridgePreview is what a dry run would have done to one bridge.
type BridgePreview struct {
	Name string
	flowmgr.Preview
}

// Preview lists the bridges of a dry run, br-int first.
func (in *Inspector) Preview(ctx context.Context) ([]BridgePreview, error) {
	var all []BridgePreview
	for _, br := range in.shownBridges() {
		p, err := br.Preview(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, BridgePreview{br.Name(), p})
	}
	return all, nil
}
