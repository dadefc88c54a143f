package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func (h Host) checkForeignFlows(ctx context.Context, r *report) {
	for _, br := range h.Switch.Bridges {
		hiding, err := hidingFlows(ctx, br)
		if err != nil {
			r.skip("the flows of %s: %v", br.Name, err)
		}
		for _, record := range hiding {
			f := h.Switch.Explain(br, record)
			match := strings.TrimSuffix(fmt.Sprintf("table=%d,priority=%d,%s", f.Table, f.Priority, f.Match), ",")
			cause := fmt.Sprintf("a foreign flow on %s outranks the agent's, and has taken %d packets: %s actions=%s", br.Name, f.Packets, match, f.Actions)
			remedy := fmt.Sprintf(`find who wrote it, by its cookie %s, and remove it with "ovs-ofctl --strict del-flows %s '%s'"`, f.Cookie, br.Name, match)
			// Operators do steer traffic on their own bridges.
			if br.Role == pipeline.Physical && len(record.Flow.Actions) > 0 {
				r.notice(cause, remedy)
			} else {
				r.fault(cause, remedy)
			}
		}
	}
}

// hidingFlows returns the foreign flows that are looked at before a wanted one of their table.
func hidingFlows(ctx context.Context, br flowdump.Bridge) ([]flowmgr.Record, error) {
	var foreign []flowmgr.Record
	lowest := map[flow.Table]uint16{}
	err := br.Dump(ctx, openflow.Filter{}, func(r flowmgr.Record) {
		priority, seen := lowest[r.Flow.Table]
		if r.State == flowmgr.Foreign {
			foreign = append(foreign, r)
		} else if !seen || r.Flow.Priority < priority {
			lowest[r.Flow.Table] = r.Flow.Priority
		}
	})
	return slices.DeleteFunc(foreign, func(r flowmgr.Record) bool {
		priority, used := lowest[r.Flow.Table]
		return !used || r.Flow.Priority <= priority
	}), err
}
