package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func (h Host) checkForeignFlows(ctx context.Context, r *report) {
	for _, br := range h.Switch.Bridges {
		for i, f := range h.Hiding[br.Name] {
			match := strings.TrimSuffix(fmt.Sprintf("table=%d,priority=%d,%s", f.Table, f.Priority, f.Match), ",")
			cause := fmt.Sprintf("a foreign flow on %s outranks the agent's: %s actions=%s", br.Name, match, f.Actions)
			remedy := fmt.Sprintf(`find who wrote it, by its cookie %#x, and remove it with "ovs-ofctl --strict del-flows %s '%s'"`, uint64(f.Cookie), br.Name, match)
			// Operators do steer traffic on their own bridges, and watch or mark it on the others.
			if len(f.Actions) > 0 && (br.Role == pipeline.Physical || h.passive) {
				r.notice(cause, remedy)
			} else {
				r.fault(cause, remedy)
			}
			if !h.passive && i < maxFindings {
				r.measured("it has taken %d packets", packetsOf(ctx, br, f))
			}
		}
	}
}

// packetsOf is zero if the switch does not say.
func packetsOf(ctx context.Context, br flowdump.Bridge, f flow.Flow) (packets uint64) {
	only := openflow.Filter{OneTable: true, Table: uint8(f.Table), Cookie: uint64(f.Cookie), CookieMask: ^uint64(0)}
	_ = br.Dump(ctx, only, func(r flowmgr.Record) {
		if r.Flow.Priority == f.Priority && r.Flow.Match.String() == f.Match.String() {
			packets = r.Packets
		}
	})
	return packets
}
