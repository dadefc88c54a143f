package rpcloop

import (
	"context"
	"errors"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/antispoof"
	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/source"
)

func (l *Loop) newFirewall() firewall.Driver {
	sg := l.Config.SecurityGroup
	if !sg.Enforced() {
		return antispoof.Driver{}
	}
	for _, t := range sg.PermittedEthertypes {
		if !firewall.CanPermit(t) {
			l.Log.WithField("ethertype", flow.EthType(t).String()).Warn("permitted_ethertypes cannot exempt IP, ARP or tagged frames; remove the entry")
		}
	}
	full := firewall.New(firewall.Options{PermittedEthertypes: sg.PermittedEthertypes}, l.Source)
	if sg.FirewallDriver == "" {
		return listedGroups{full}
	}
	return full
}

// refilter has the flows of these ports made again.
func (l *Loop) refilter(ids []string) {
	for _, id := range ids {
		if p := l.ports[id]; p != nil && p.at != nil {
			p.at.stale, p.retryAt = true, time.Time{}
			l.dirty.ports.add(id)
		}
	}
}

// writeSharedFilters sends what ports share in the same bundle as their own flows.
func (l *Loop) writeSharedFilters(w *work) {
	updates := l.firewall.Shared()
	l.setShortfalls("security groups not enforced", l.firewall.Problems())
	if len(updates) == 0 {
		return
	}
	w.write(l.brInt, func(c *flowmgr.Change) error {
		for _, u := range updates {
			if err := c.Set(l.firewallOwner, u.Scope, u.Flows); err != nil {
				return err
			}
		}
		return nil
	}, func(err error) {
		if !errors.Is(err, flowmgr.ErrDisconnected) {
			l.outcome("security groups", err, func() { l.refilter(l.firewall.Invalidate(source.Change{All: true})) })
		}
	})
}

// request runs an exchange with br-int that is not about flows.
func (l *Loop) request(ctx context.Context, f func(context.Context, *openflow.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	defer l.pause()()
	return l.brInt.WithConnection(ctx, f)
}
