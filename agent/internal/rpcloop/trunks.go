package rpcloop

import (
	"context"

	"github.com/l2agent/l2agent/agent/internal/trunk"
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

func (l *Loop) addTrunks() error {
	trunkSource, ok := l.Source.(source.TrunkSource)
	if !ok || !l.Config.OVS.TrunkEnabled {
		l.trunks = noTrunks{}
		return nil
	}
	// This owner has its bridges to itself, and so needs no rank.
	id, err := l.bridges.Owners.Records.Allocate(pipeline.TrunkOwner)
	if err != nil {
		return err
	}
	l.trunks = trunk.New(trunk.Options{
		Config: l.Config, DB: l.DB, Source: trunkSource, Owner: &flowmgr.Owner{Name: pipeline.TrunkOwner, ID: id},
		Dead: deadVLAN, Dial: l.Dial, Port: l.state.Port, OnProblem: l.tasks.SetProblem, Log: l.Log,
	})
	return nil
}
