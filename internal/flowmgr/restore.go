package flowmgr

import (
	"context"

	"github.com/l2agent/l2agent/internal/openflow"
)

// "ovs-ctl restart" saves the flows, starts the switch with other_config:flow-restore-wait, puts the saved flows
// in the place of whatever is there, and removes the key. Those flows may be out of date, and are mended like any
// others, but nobody is to blame for them. The switch heeds the key only from its start until it first finds it unset.

// Restoring reports whether the switch, since we reached it, may be waiting for its saved flows.
func (b *Bridge) Restoring() bool { return b.restoring.Load() }

// pendingRestore returns nil if the switch is known not to wait, and otherwise a channel that says when to ask again.
func (b *Bridge) pendingRestore() <-chan struct{} {
	if b.opts.FlowRestoreWait == nil {
		return nil
	}
	if possible, changed := b.opts.FlowRestoreWait(); possible {
		return changed
	}
	return nil
}

// endRestore takes in the last of the restored flows, whose events may be slower than the database's news.
func (b *Bridge) endRestore(ctx context.Context, conn *openflow.Conn) error {
	if _, err := b.dump(ctx, conn); err != nil {
		return err
	}
	if err := b.dumpObjects(ctx, conn, false); err != nil {
		return err
	}
	b.restoring.Store(false)
	return nil
}
