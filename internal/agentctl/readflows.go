package agentctl

import (
	"context"
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

func (s *session) direct(ctx context.Context, allBridges bool) (flowdump.Switch, error) {
	db, err := vswitch.Snapshot(ctx, s.db)
	if err != nil {
		return flowdump.Switch{}, err
	}
	return flowdump.Direct(db, s.db.RunDir, allBridges)
}

// eachFlow asks the agent, or else the switch. An error may follow some flows.
func (s *session) eachFlow(ctx context.Context, c *control.Client, q control.FlowQuery, each func(control.Flow)) error {
	err := c.DumpFlows(ctx, q, each)
	if !errors.Is(err, control.ErrNoAgent) {
		return err
	}
	if q.Stale {
		return fmt.Errorf("only the agent knows which flows are stale, and %w", err)
	}
	s.remark("%v; reading the switch directly", err)
	sw, err := s.direct(ctx, q.Bridge != "")
	if err != nil {
		return err
	}
	return sw.Dump(ctx, q, each)
}

func (s *session) readFlows(ctx context.Context, c *control.Client, q control.FlowQuery) (flows []control.Flow, err error) {
	err = s.eachFlow(ctx, c, q, func(f control.Flow) { flows = append(flows, f) })
	return flows, err
}
