package flowmgr

import (
	"context"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/unixctl"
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

// handlesPackets reports whether the switch is known to be past its wait, whatever the key says now. It starts
// its revalidator threads only then, and lists each with its number of keys.
func (b *Bridge) handlesPackets(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	threads, err := unixctl.Vswitchd(ctx, b.opts.RunDir, "upcall/show")
	return err == nil && strings.Contains(threads, ": (keys ")
}

// endRestore takes in the last of the restored flows, whose events may be slower than the database's news.
func (b *Bridge) endRestore(ctx context.Context, conn *openflow.Conn) error {
	if _, err := b.dumpAll(ctx, conn, false); err != nil {
		return err
	}
	b.restoring.Store(false)
	return nil
}
