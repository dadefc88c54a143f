package rpcloop

import (
	"context"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/trunk"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// trunks plugs the ports of trunks into br-int, where the loop finds them like any other.
type trunks interface {
	Run(context.Context)
	SwitchChanged(vswitch.Changes)
	PortChanged(interfaceName string)
	Bridges() []*flowmgr.Bridge
}

// noTrunks leaves trunk bridges and their patch ports as they are.
type noTrunks struct{}

func (noTrunks) Run(context.Context)           {}
func (noTrunks) SwitchChanged(vswitch.Changes) {}
func (noTrunks) PortChanged(string)            {}
func (noTrunks) Bridges() []*flowmgr.Bridge    { return nil }

func (l *Loop) newTrunks() (trunks, error) {
	source, ok := l.Source.(source.TrunkSource)
	if !ok || !l.Config.OVS.TrunkEnabled {
		return noTrunks{}, nil
	}
	// This owner has its bridges to itself, and so needs no rank.
	id, err := l.records.Allocate(pipeline.TrunkOwner)
	if err != nil {
		return nil, err
	}
	return trunk.New(trunk.Options{
		Config: l.Config, DB: l.DB, Source: source, Owner: &flowmgr.Owner{Name: pipeline.TrunkOwner, ID: id},
		Dead: deadVLAN, Dial: l.Dial, OnProblem: l.view.setProblem, Log: l.Log,
		Port: func(id string) (p control.Port) {
			l.view.update(func() { p = l.view.ports[id] })
			return p
		},
	}), nil
}

// shownBridges lists the bridges whose flows an operator can see, br-int first.
func (l *Loop) shownBridges() (all []*bridge) {
	for _, br := range slices.Backward(l.bridges) {
		all = append(all, br)
	}
	for _, br := range l.trunks.Bridges() {
		// These come and go with their guests. If the switch is away, br-int shows it.
		if br.Connected() {
			all = append(all, &bridge{Bridge: br, name: br.Name(), role: pipeline.Trunk})
		}
	}
	return all
}
