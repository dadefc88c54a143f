package rpcloop

import (
	"github.com/l2agent/l2agent/agent/internal/extmgr/ownrows"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ownBridges has an entry for each enabled extension.
func (l *Loop) ownBridges() map[string][]string {
	bridges := map[string][]string{}
	for _, member := range l.Extensions {
		bridges[member.Extension.Name()] = member.Needs.Bridges
	}
	return bridges
}

func (l *Loop) newRowKeeper() *ownrows.Keeper {
	opts := ownrows.Options{DB: l.DB, Int: l.bridges.Int.Name(), Own: l.ownBridges(), IsAgents: l.bridges.IsLink, Bell: l.inbox.Bell}
	opts.IsPeer = func(p pipeline.Peer) bool { return l.networks.IsPeer(p) }
	opts.Shared = []string{opts.Int}
	for _, br := range l.bridges.Outer() {
		opts.Shared = append(opts.Shared, br.Name())
	}
	if l.bridges.Tun != nil {
		opts.Tun = l.bridges.Tun.Name()
	}
	return ownrows.New(opts)
}

// vlansInUse returns those that br-int's ports carry.
func (l *Loop) vlansInUse() set.Set[int] {
	vlans := set.Of[int]()
	for _, row := range l.DB.Ports(l.bridges.Int.Name()) {
		vlans.Add(row.Tag)
		vlans.Add(row.Trunks...)
	}
	return vlans
}

// removeRowsOfRemoved plans the removal of the bridges, ports and mirrors of the extensions that are no longer configured.
// It comes after the plan for the configured ones has been written, as they may have taken some of those over.
func (l *Loop) removeRowsOfRemoved(w *pass) {
	if !l.hooks.removingRows || !l.ownRows.Idle() {
		return
	}
	l.hooks.removingRows = false
	for _, owner := range l.bridges.Owners.Removed {
		owned.Remove(w.Before.Tx, l.DB, owner.Name)
	}
	w.Before.Then(func(_ int, err error) {
		l.tasks.Done("ports of removed extensions", err, func() { l.hooks.removingRows = true })
	})
}
