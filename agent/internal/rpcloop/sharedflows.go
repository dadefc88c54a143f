package rpcloop

import (
	"errors"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/source"
)

// The flows of br-int that ports share go in the same bundle as the ports' own.

func (l *Loop) writeSecurityGroups(w *pass) {
	updates := l.firewall.Shared()
	l.tasks.Unenforced("security groups not enforced", l.firewall.Problems())
	if len(updates) == 0 {
		return
	}
	edit := func(c *flowmgr.Change) error {
		for _, u := range updates {
			if err := c.Set(l.bridges.Owners.Firewall, u.Scope, u.Flows); err != nil {
				return err
			}
		}
		return nil
	}
	retry := func() { l.invalidateFlows(l.firewall.Invalidate(source.Change{All: true})...) }
	w.Flows(l.bridges.Int.Bridge, edit, func(err error) {
		if !errors.Is(err, flowmgr.ErrDisconnected) {
			l.tasks.Done("security groups", err, retry)
		}
	})
}

// writeSwitching plans the flows that lead frames to their receivers.
func (l *Loop) writeSwitching(w *pass) {
	if l.lastRun.firstRelease && !l.synced {
		return
	}
	if l.dirtyBase {
		l.dirtyBase = false
		l.writeSwitchingBase(w)
	}
	for _, u := range l.switching.Updates() {
		task := strings.TrimSpace("switching " + u.Scope.ID + " " + u.Scope.Part)
		edit := func(c *flowmgr.Change) error { return c.Set(l.bridges.Owners.Forwarding, u.Scope, u.Flows) }
		w.Flows(l.bridges.Int.Bridge, edit, func(err error) { l.tasks.FlowsDone(task, err, l.switching.Invalidate) })
	}
	l.tasks.Unenforced("address pairs not served", l.switching.Problems())
}

func (l *Loop) writeSwitchingBase(w *pass) {
	var links []flow.OFPort
	for _, br := range l.bridges.Outer() {
		if br.IntPatch() != 0 {
			links = append(links, br.IntPatch())
		}
	}
	edit := func(c *flowmgr.Change) error {
		return errors.Join(
			c.Set(l.bridges.Owners.Forwarding, switching.BaseScope, l.switching.Base(links)),
			c.Set(l.bridges.Owners.Firewall, cookie.Scope{}, l.firewall.Base()))
	}
	w.Flows(l.bridges.Int.Bridge, edit, func(err error) {
		l.tasks.FlowsDone("switching on "+l.bridges.Int.Name(), err, func() { l.dirtyBase = true })
	})
}
