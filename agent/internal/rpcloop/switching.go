package rpcloop

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

func (l *Loop) newSwitching() *switching.Planner {
	opts := switching.Options{
		Filters: l.firewall.Filters, EgressDirect: l.Config.Agent.ExplicitlyEgressDirect,
		Snooping: l.Config.OVS.IGMPSnooping, MACLimit: uint32(l.Config.OVS.BridgeMACTableSize), Uplink: l.uplinkPort,
	}
	if l.firewall.Stateful() {
		opts.Firewall = firewall.FromOperator()
	}
	return switching.New(opts)
}

// writeSwitching sends what leads frames to their receivers, in the same bundle as the ports' own flows.
func (l *Loop) writeSwitching(w *work) {
	if l.upgrading && !l.synced {
		return
	}
	if l.dirty.base {
		l.dirty.base = false
		l.writeBase(w)
	}
	for _, u := range l.switching.Updates() {
		task := strings.TrimSpace("switching " + u.Scope.ID + " " + u.Scope.Part)
		w.write(l.brInt, func(c *flowmgr.Change) error { return c.Set(l.forwardingOwner, u.Scope, u.Flows) }, func(err error) {
			l.flowOutcome(task, err, l.switching.Invalidate)
		})
	}
	l.setShortfalls("address pairs not served", l.switching.Problems())
}

func (l *Loop) writeBase(w *work) {
	var links []flow.OFPort
	for _, br := range l.outerBridges() {
		if br.far.port != 0 {
			links = append(links, br.far.port)
		}
	}
	w.write(l.brInt, func(c *flowmgr.Change) error {
		return errors.Join(
			c.Set(l.forwardingOwner, switching.BaseScope, l.switching.Base(links)),
			c.Set(l.firewallOwner, cookie.Scope{}, l.firewall.Base()))
	}, func(err error) {
		l.flowOutcome("switching on "+l.brInt.name, err, func() { l.dirty.base = true })
	})
}

// setShortfalls shows, as one problem, the things of a kind that no retry can mend.
func (l *Loop) setShortfalls(what string, list []string) {
	const shown = 3
	var err error
	if len(list) > shown {
		err = fmt.Errorf("%s; and %d more", strings.Join(list[:shown], "; "), len(list)-shown)
	} else if len(list) > 0 {
		err = errors.New(strings.Join(list, "; "))
	}
	if l.view.setProblem(what, err) {
		l.Log.WithError(err).Error(what)
	}
}

// releaseFrames sends the frames that extensions had for ports before those were wired.
func (l *Loop) releaseFrames(ctx context.Context, w *work) {
	if len(w.filtered) == 0 {
		return
	}
	var wired []flow.OFPort
	for _, p := range w.filtered {
		wired = append(wired, p.at.OFPort)
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	defer l.pause()()
	if err := l.brInt.ReleaseFrames(ctx, wired); err != nil {
		l.Log.WithError(err).Warn("a frame that an extension sent to a new port is lost")
	}
}
