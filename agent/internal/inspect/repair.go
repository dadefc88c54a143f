package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

const errFirstSync = control.Refusal(`the agent is still at its first sync; "agentctl status" says what it waits for`)

// Resync reads the switch anew, makes all flows again, and hands every port to the extensions again. A Source
// that can be asked again is, and is waited for. If it fails, the rest is still done.
func (in *Inspector) Resync(ctx context.Context) ([]control.Resynced, error) {
	if !in.hasSynced() {
		return nil, errFirstSync
	}
	in.Log.Info("resyncing at an operator's request")
	before := make([]flowmgr.Counters, len(in.Bridges.All))
	for i, br := range in.Bridges.All {
		before[i] = br.Counters()
	}
	in.Invalidate()
	var changed []source.Difference
	var sourceErr error
	if server, ok := in.Source.(source.Verifier); ok {
		changed, sourceErr = server.Resync(ctx)
	}
	if err := in.awaitRest(ctx); err != nil {
		return nil, err
	}
	var written []control.Resynced
	for i, br := range slices.Backward(in.Bridges.All) {
		if err := br.Audit(ctx); err != nil {
			return nil, err
		}
		now := br.Counters()
		written = append(written, control.Resynced{Bridge: br.Name(), Added: now.Added - before[i].Added, Deleted: now.Deleted - before[i].Deleted})
	}
	if sourceErr != nil {
		return nil, fmt.Errorf("the flows were made again, but only from what was known: %w", sourceErr)
	}
	written[0].Changes = mismatches(changed)
	return written, nil
}

func (in *Inspector) hasSynced() bool {
	now, _ := in.State.summarize()
	return now.phase == Synced
}

// awaitRest waits for a whole pass, and for the extensions that are in health to empty their queues.
func (in *Inspector) awaitRest(ctx context.Context) error {
	passes := func() uint64 {
		now, _ := in.State.summarize()
		return now.passes
	}
	busy := func(s extmgr.Status) bool { return s.Queued > 0 && s.Problem == "" }
	// The first to end may have begun too early.
	for enough := passes() + 2; passes() < enough || slices.ContainsFunc(in.Extensions.Status(), busy); {
		in.Bell.Ring()
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the resync goes on: %w", context.Cause(ctx))
		}
	}
	return nil
}

// Purge removes the flows of an owner that is no longer configured, or foreign ones.
func (in *Inspector) Purge(ctx context.Context, q control.PurgeQuery) (control.Purged, error) {
	owner := in.Bridges.Owners.Named(q.Owner)
	switch {
	case owner != nil && owner.Extension:
		return control.Purged{}, control.Refusal("extension " + q.Owner + " is enabled, and the agent would put its flows back at once; " +
			"take it out of [agent] extensions and restart the agent, which removes them")
	case owner != nil || pipeline.IsCoreOwner(q.Owner):
		return control.Purged{}, control.Refusal(q.Owner + " is part of the running agent, which would put its flows back at once; " +
			`to have them made anew, use "agentctl resync"`)
	case q.Owner == string(flowmgr.Foreign) && !in.hasSynced():
		return control.Purged{}, control.Refusal("the agent has not synced yet, so foreign flows may be all that serves the guests")
	}
	purged, err := in.explainer().Purge(ctx, q)
	if _, refused := errors.AsType[control.Refusal](err); q.DryRun || refused {
		return purged, err
	}
	if err == nil {
		in.Log.WithField("owner", q.Owner).WithField("flows", len(purged.Flows)).Warn("flows purged at an operator's request")
	}
	// The switch does not tell a connection of its own changes.
	for _, br := range in.Bridges.All {
		if auditErr := br.Audit(ctx); err == nil {
			err = auditErr
		}
	}
	return purged, err
}
