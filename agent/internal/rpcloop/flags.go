package rpcloop

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/intent"
	"github.com/l2agent/l2agent/internal/openflow"
)

// spareTime is how long a new interface may go without the dead VLAN.
const spareTime = 250 * time.Millisecond

// spare reports whether a port may skip the dead VLAN, which costs the switch a pass over all its ports. One that
// comes with no VLAN settings and can be wired at once is shut by its OpenFlow flags instead, which is also sooner.
// They do not outlast a restart of the switch, so any delay or failure leads to the dead VLAN after all.
func (l *Loop) spare(p *port, i *iface) bool {
	return i.bare() && time.Now().Before(i.spareUntil) && p.binding.State == intent.Bound && p.binding.Port.AdminStateUp &&
		l.brInt.Connected()
}

// flagSpared shuts the ports that are spared, and clears the flags of those that have gone to the dead VLAN after all.
func (l *Loop) flagSpared(ctx context.Context, ports []*port) {
	open := map[uint32]bool{}
	var flipped []*iface
	for _, p := range ports {
		switch i := p.chosen(); {
		case i.row.OFPort <= 0:
		case i.shut && i.isDead() && l.applied < i.cfg:
			l.awaiting.add(p.id)
		case i.shut && i.isDead(), !i.shut && l.spare(p, i):
			open[uint32(i.row.OFPort)], flipped = i.shut, append(flipped, i)
		}
	}
	if l.setOpen(ctx, open) == nil {
		for _, i := range flipped {
			i.shut = !i.shut
		}
	}
}

// closeUntagged sends a spared port the long way if the pass that gave it its flows did not store its tag.
func (l *Loop) closeUntagged(w *work, p *port) {
	at := p.at
	if at == nil || !at.spared {
		return
	}
	if at.spared, at.iface.spareUntil = false, (time.Time{}); at.iface.cfg == 0 {
		at.open = false
		l.gag(w, p)
	}
}

func (l *Loop) setOpen(ctx context.Context, open map[uint32]bool) error {
	if len(open) == 0 {
		return nil
	}
	return l.request(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.SetOpen(ctx, open) })
}

// guardTagging keeps a port shut while it leaves the dead VLAN. Open vSwitch frees a port's list of
// trunks while its other threads still read it, and may then flood the frames of any VLAN to that port for a moment.
// Every port is opened once it has its tag, as the last run may have ended half-way.
func (l *Loop) guardTagging(ctx context.Context, w *work) {
	enabled := map[uint32]bool{}
	for _, p := range w.filtered {
		switch at, i := p.at, p.at.iface; {
		case at.network.err != nil && !at.hears:
		case len(i.row.Trunks) > 0:
			enabled[uint32(at.OFPort)], at.hears, i.shut = false, false, false
			l.brInt.HoldFrames(at.OFPort)
		case !at.hears && hasVLAN(i.row, at.network.vlanSpec()) && l.applied >= i.cfg:
			enabled[uint32(at.OFPort)], i.shut = true, false
		}
	}
	err := l.setOpen(ctx, enabled)
	var opened []flow.OFPort
	w.filtered = slices.DeleteFunc(w.filtered, func(p *port) bool {
		on, asked := enabled[uint32(p.at.OFPort)]
		if asked && err != nil {
			l.fail(p, err)
			return true
		}
		if on {
			p.at.hears, opened = true, append(opened, p.at.OFPort)
		}
		return false
	})
	l.releaseFrames(ctx, opened)
}

// releaseFrames sends the frames that extensions had for ports while those were shut.
func (l *Loop) releaseFrames(ctx context.Context, opened []flow.OFPort) {
	if len(opened) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	defer l.pause()()
	if err := l.brInt.ReleaseFrames(ctx, opened); err != nil {
		l.Log.WithError(err).Warn("a frame that an extension sent to a new port is lost")
	}
}
