package rpcloop

import (
	"context"
	"slices"

	"github.com/l2agent/l2agent/internal/openflow"
)

// guardOutput has the switch send a port nothing while it leaves the dead VLAN. Open vSwitch frees a port's list of
// trunks while its other threads still read it, and may then flood the frames of any VLAN to that port for a moment.
// The output of every port is turned on once it has its tag, as the last run may have ended half-way.
func (l *Loop) guardOutput(ctx context.Context, w *work) {
	enabled := map[uint32]bool{}
	for _, p := range w.filtered {
		switch at, i := p.at, p.at.iface; {
		case at.network.err != nil && !at.hears:
		case len(i.row.Trunks) > 0:
			enabled[uint32(at.OFPort)], at.hears = false, false
		case !at.hears && hasVLAN(i.row, at.network.vlanSpec()) && l.applied >= i.cfg:
			enabled[uint32(at.OFPort)] = true
		}
	}
	if len(enabled) == 0 {
		return
	}
	err := l.request(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.SetOutput(ctx, enabled) })
	w.filtered = slices.DeleteFunc(w.filtered, func(p *port) bool {
		on, asked := enabled[uint32(p.at.OFPort)]
		if asked && err != nil {
			l.fail(p, err)
			return true
		}
		p.at.hears = p.at.hears || on
		return false
	})
}
