package rpcloop

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/l2agent/l2agent/internal/backoff"
	"github.com/l2agent/l2agent/internal/openflow"
)

var departurePolls = backoff.Policy{First: time.Millisecond, Max: 100 * time.Millisecond}

// awaitDepartures waits until the switch has let go of the interfaces whose rows have been deleted. It may hear of
// that later than we do, and until then such an interface would receive, without its filter, whatever its VLAN carries.
func (l *Loop) awaitDepartures(ctx context.Context) {
	departed := l.departed
	if len(departed) == 0 {
		return
	}
	l.departed = map[uint32]string{}
	ctx, cancel := context.WithTimeout(ctx, l.Config.OVS.OVSDBTimeout)
	defer cancel()
	for tries := 1; ; tries++ {
		// A switch that is away reads its database before it takes a flow.
		err := l.request(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.KeepPresent(ctx, departed) })
		// A new row of the same name takes the interface over, and gets its number once it is in force.
		maps.DeleteFunc(departed, func(number uint32, name string) bool {
			row, _ := l.DB.Port(name)
			return row.Bridge == l.brInt.name && row.OFPort == int(number)
		})
		if len(departed) == 0 || err != nil && !l.brInt.Connected() {
			return
		}
		resume := l.pause()
		slept := departurePolls.Sleep(ctx, tries)
		if resume(); !slept {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				l.Log.WithField("interfaces", len(departed)).Warn("ovs-vswitchd is slow to remove unplugged interfaces; going on")
			}
			return
		}
	}
}
