package rpcloop

import (
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

func isLearn(a flow.Action) bool {
	_, ok := a.(flow.Learn)
	return ok
}

// learnedHolds reports whether a network that has just been set up can keep what it learned before. Those
// flows name a local VLAN and a tunnel id, and would lead into another network if either has changed.
func (l *Loop) learnedHolds(n *network, inbound []flow.Flow) bool {
	return !slices.ContainsFunc(inbound, func(f flow.Flow) bool {
		f.Cookie, f.Actions = cookie.For(l.forwardingOwner.ID, n.scope()), slices.DeleteFunc(slices.Clone(f.Actions), isLearn)
		return !l.tunnels.inbound.has(f.String())
	})
}

// unlearn removes the learned entries that r overtakes. They outrank the Source's, and would otherwise
// point the wrong way until they time out.
func (l *Loop) unlearn(c *flowmgr.Change, n *network, r *forwarding.Remotes) error {
	old := n.written
	if old == nil {
		return nil
	}
	var left []resource.MAC
	for mac, port := range old.Unicast {
		if r.Unicast[mac] != port {
			left = append(left, mac)
		}
	}
	if len(left) > 0 {
		l.relearned = append(l.relearned, relearned{n, left, time.Now().Add(relearnTime)})
	}
	moved := slices.Clone(left)
	for mac := range r.Unicast {
		if _, known := old.Unicast[mac]; !known {
			moved = append(moved, mac)
		}
	}
	lostPeer := slices.ContainsFunc(old.Flood, func(port flow.OFPort) bool {
		_, stays := slices.BinarySearch(r.Flood, port)
		return !stays
	})
	if lostPeer {
		return c.Unlearn(l.forwardingOwner, n.scope(), pipeline.Unicast, nil)
	}
	return l.unlearnMACs(c, n, moved)
}

// relearnTime is twice the period at which the switch reads its datapath's counters by default.
const relearnTime = time.Second

// relearned lists addresses that have left a host, and that the switch may learn there once more: from frames
// under way, and from the counters of frames that it has already forwarded.
type relearned struct {
	network *network
	macs    []resource.MAC
	due     time.Time
}

// unlearnAgain needs no timer of its own, as each poll makes a pass.
func (l *Loop) unlearnAgain(w *work) {
	for len(l.relearned) > 0 && time.Now().After(l.relearned[0].due) {
		r := l.relearned[0]
		l.relearned = l.relearned[1:]
		if l.networksByKey[r.network.key] == r.network {
			w.write(l.brTun, func(c *flowmgr.Change) error { return l.unlearnMACs(c, r.network, r.macs) }, func(error) {})
		}
	}
}

func (l *Loop) unlearnMACs(c *flowmgr.Change, n *network, macs []resource.MAC) error {
	// Each delete makes the switch walk the network's flows, so past a few, one for all is cheaper.
	const few = 16
	if len(macs) > few {
		return c.Unlearn(l.forwardingOwner, n.scope(), pipeline.Unicast, nil)
	}
	for _, mac := range macs {
		if err := c.Unlearn(l.forwardingOwner, n.scope(), pipeline.Unicast, flow.Match{flow.EthDst(mac)}); err != nil {
			return err
		}
	}
	return nil
}
