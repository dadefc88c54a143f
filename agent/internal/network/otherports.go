package network

import (
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

var otherPortsScope = cookie.Scope{Part: "other tunnel ports", HostCookie: true}

// otherPorts holds the tunnel ports of br-tun that are not the agent's own, by name.
//
// The Python agent and the first release have one for each peer. Such a port takes its peer's packets while it exists,
// so those are let in, and the port is deleted once no flow outputs to it.
type otherPorts struct {
	byName map[string]otherPort
	dirty  bool
	// retireAt is when the ports for single peers may go. It is zero until our flows are in.
	retireAt time.Time
}

type otherPort struct {
	ofport flow.OFPort
	// peer is zero for a port that is no agent's.
	peer pipeline.Peer
}

// Scan takes note of any row that has changed.
func (m *Manager) Scan(name string, row vswitch.Port) {
	o, brTun := &m.others, m.opts.Bridges.Tun
	if _, had := o.byName[name]; had {
		delete(o.byName, name)
		o.dirty = true
	}
	if brTun == nil || row.Bridge != brTun.Name() || row.Options["remote_ip"] == "" {
		return
	}
	port := otherPort{ofport: flow.OFPort(max(row.OFPort, 0))}
	prefix, _, _ := strings.Cut(name, "-")
	remote, err := netip.ParseAddr(row.Options["remote_ip"])
	if kind := resource.NetworkType(prefix); kind.Tunneled() && err == nil {
		port.peer = pipeline.Peer{Type: kind, IP: remote}
	}
	o.byName[name] = port
	o.dirty = true
}

// endpoints gives the peer behind each port that has one.
func (o *otherPorts) endpoints() map[flow.OFPort]netip.Addr {
	all := map[flow.OFPort]netip.Addr{}
	for _, p := range o.byName {
		all[p.ofport] = p.peer.IP
	}
	return all
}

func (m *Manager) syncOtherPorts(w *reconcile.Writes) {
	var flows []flow.Flow
	var retiring []string
	for name, p := range m.others.byName {
		isAgents := p.peer.IP.IsValid()
		if isAgents && !m.lacksTunnelPort(p.peer.Type) {
			retiring = append(retiring, name)
		}
		switch {
		case p.ofport == 0:
		case isAgents:
			flows = append(flows, forwarding.FromTunnelPort(p.peer.Type, p.ofport))
		default:
			flows = append(flows, forwarding.FromForeignPort(p.ofport))
		}
	}
	if m.others.dirty {
		m.others.dirty = false
		edit := func(c *flowmgr.Change) error { return c.Set(m.owner, otherPortsScope, flows) }
		w.Flows(m.opts.Bridges.Tun.Bridge, edit, func(err error) {
			m.opts.Tasks.FlowsDone(otherPortsScope.Part, err, func() { m.others.dirty = true })
		})
	}
	if len(retiring) > 0 && !m.opts.Bridges.TakingOver() {
		m.retire(w, retiring)
	}
}

// retire waits until the switch cannot learn an output to the ports any more, forgets what it has learned, and deletes them.
func (m *Manager) retire(w *reconcile.Writes, names []string) {
	o, brTun := &m.others, m.opts.Bridges.Tun.Bridge
	if o.retireAt.IsZero() && !m.opts.Config.DryRun {
		w.Flows(brTun, func(*flowmgr.Change) error { return nil }, func(err error) {
			if err == nil {
				o.retireAt = time.Now().Add(relearnTime)
				time.AfterFunc(relearnTime, m.opts.Bell.Ring)
			}
		})
		return
	}
	if time.Now().Before(o.retireAt) {
		return
	}
	o.retireAt = time.Time{}
	unlearn := func(c *flowmgr.Change) (err error) {
		for _, n := range m.byKey {
			err = errors.Join(err, c.Unlearn(m.owner, n.scope(), pipeline.Unicast, nil))
		}
		return err
	}
	w.Flows(brTun, unlearn, func(err error) {
		if err != nil {
			return
		}
		for _, name := range names {
			w.After.DeletePort(name)
		}
		w.After.Then(func(_ int, err error) { m.opts.Tasks.Done("old tunnel ports", err, m.opts.Bell.Ring) })
	})
}
