package flowmgr

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

const (
	// auditInterval is the time between full dumps, in case the monitor has missed something.
	auditInterval = 10 * time.Minute
	// pollInterval takes its place on a switch without a flow monitor. Refused flows are retried as often,
	// and groups and meters checked if there are any.
	pollInterval = time.Second
	// repairPause keeps a fight over a flow from taking a whole core.
	repairPause = 100 * time.Millisecond
	// driftLines bounds the flows named in the log for one incident.
	driftLines = 5
	// dialTimeout bounds one attempt to reach the bridge.
	dialTimeout = 10 * time.Second
)

// Every wait here is an outage for guests, and an attempt on a local socket costs next to nothing.
var redial = backoff.Policy{First: 5 * time.Millisecond, Max: 25 * time.Millisecond}

// Run keeps the bridge connected and its flows as wanted until ctx ends. It leaves the flows in place.
func (b *Bridge) Run(ctx context.Context) {
	defer close(b.stopped)
	var lastErr string
	for failures := 0; ctx.Err() == nil; {
		reached, err := b.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		failures++
		if reached {
			failures = 1
			lastErr = err.Error()
			b.log.WithError(err).Warn("lost the bridge; reconnecting")
		} else if failures > 100 && err.Error() != lastErr {
			lastErr = err.Error()
			b.log.WithError(err).Warn("cannot reach the bridge; still trying")
		}
		_ = b.flush(ctx, nil, b.takeChanges(everything), nil) // With no connection there is nothing to fail.
		redial.Sleep(ctx, failures)
	}
}

// connect serves one connection, and returns why it ended or could not be made.
func (b *Bridge) connect(ctx context.Context) (reached bool, err error) {
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	conn, err := b.opts.Dial(dialCtx, openflow.Handlers{FlowEvent: b.queueEvent, PacketIn: b.routePacket})
	cancel()
	if err != nil {
		return false, err
	}
	var prober sync.WaitGroup
	defer func() {
		_ = conn.Close()
		prober.Wait()
		b.abandonPrefill()
		b.setConnection(nil, false)
	}()

	restoreChanged := b.pendingRestore()
	if restoreChanged != nil && b.handlesPackets(ctx) {
		restoreChanged = nil
	}
	b.restoring.Store(restoreChanged != nil)

	// The monitor starts before the dump, so that no change falls between them.
	interval := auditInterval
	monitorCtx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	defer cancel()
	if b.opts.Packets {
		if err := conn.ReceivePackets(monitorCtx, ControllerID); err != nil {
			return false, err
		}
	}
	err = conn.Monitor(monitorCtx)
	if errors.Is(err, openflow.ErrUnsupported) {
		interval = pollInterval
	} else if err != nil {
		return false, err
	}
	lost, err := b.dumpAll(ctx, conn, false)
	if err != nil {
		return false, err
	}
	b.mu.Lock()
	b.counters.Connections++
	again := b.counters.Connections > 1
	b.mu.Unlock()
	if again {
		b.log.WithField("flows_to_restore", len(lost)).Info("bridge is back")
	}
	b.setConnection(conn, false)
	if b.opts.ProbeInterval > 0 {
		prober.Go(func() { b.probe(ctx, conn) })
	}
	return true, b.serve(ctx, conn, interval, restoreChanged)
}

func (b *Bridge) serve(ctx context.Context, conn *openflow.Conn, auditEvery time.Duration, restoreChanged <-chan struct{}) error {
	audit := time.NewTicker(auditEvery)
	defer audit.Stop()
	var retry, resume <-chan time.Time
	events := b.events
	for {
		if err := b.flushWaiting(ctx, conn); err != nil {
			return err
		}
		if err := b.takeInEchoes(ctx, conn); err != nil {
			return err
		}
		if retry == nil && len(b.tracker.refused)+len(b.tracker.objects) > 0 && !conn.ReadOnly() {
			retry = time.After(pollInterval)
		}
		var drifted []*entry
		var err error
		select {
		case <-b.work:
		case <-events:
			drifted, err = b.catchUp(ctx, conn)
		case <-resume:
			events = b.events
		case <-restoreChanged:
			restoreChanged = b.pendingRestore()
			if restoreChanged == nil {
				err = b.endRestore(ctx, conn)
			}
		case <-audit.C:
			drifted, err = b.dump(ctx, conn)
		case done := <-b.audits:
			drifted, err = b.dumpAll(ctx, conn, true)
			close(done)
		case <-retry:
			retry = nil
			err = errors.Join(b.retryRefused(ctx, conn), b.dumpObjects(ctx, conn, true))
		case <-conn.Done():
			err = conn.Err()
		case <-ctx.Done():
			err = ctx.Err()
		}
		// Flows vanish with the meter or group that they use.
		if err == nil && len(drifted) > 0 && len(b.tracker.objects) > 0 {
			err = b.dumpObjects(ctx, conn, true)
		}
		if err != nil {
			return err
		}
		if len(drifted) > 0 {
			b.reportDrift(drifted)
			events = nil
			resume = time.After(repairPause)
		}
	}
}

// probe notices a switch that has stopped answering. A busy one looks the same, so the connection and
// the work in flight on it are given the full request timeout.
func (b *Bridge) probe(ctx context.Context, conn *openflow.Conn) {
	tick := time.NewTicker(b.opts.ProbeInterval)
	defer tick.Stop()
	for {
		select {
		case <-conn.Done():
			return
		case <-tick.C:
		}
		err := ping(ctx, conn, b.opts.ProbeInterval)
		if err == nil {
			continue
		}
		if conn.Err() != nil || ctx.Err() != nil {
			return
		}
		b.log.Warn("the switch does not answer")
		b.setConnection(conn, true)
		if ping(ctx, conn, b.opts.RequestTimeout) != nil {
			_ = conn.Close()
			return
		}
		b.log.Info("the switch answers again")
		b.setConnection(conn, false)
	}
}

func ping(ctx context.Context, conn *openflow.Conn, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return conn.Ping(ctx)
}

// dump reads all flows into the cache, and returns the wanted ones that are no longer as we left them.
func (b *Bridge) dump(ctx context.Context, conn *openflow.Conn) ([]*entry, error) {
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	defer cancel()
	b.takeEvents() // The dump is newer than they are.
	b.mu.Lock()
	clear(b.tracker.learned)
	b.mu.Unlock()

	o := observer{tracker: b.tracker}
	err := conn.Dump(ctx, openflow.Filter{}, func(f openflow.Flow) {
		b.mu.Lock()
		o.dumped(f)
		b.mu.Unlock()
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	o.endDump(err == nil)
	b.tellForeign(&o)
	return o.drifted(), err
}

// dumpAll is dump and then dumpObjects.
func (b *Bridge) dumpAll(ctx context.Context, conn *openflow.Conn, drift bool) ([]*entry, error) {
	drifted, err := b.dump(ctx, conn)
	if err != nil {
		return nil, err
	}
	return drifted, b.dumpObjects(ctx, conn, drift)
}

// catchUp applies the monitor's events to the cache, and returns the wanted flows that are no longer as we left them.
func (b *Bridge) catchUp(ctx context.Context, conn *openflow.Conn) ([]*entry, error) {
	o := observer{tracker: b.tracker}
	complete := b.applyEvents(&o)
	if complete && len(o.changed) > 0 {
		// The rest of the bundle may put the flows back. Its events come before the answer to an echo.
		if err := ping(ctx, conn, b.opts.RequestTimeout); err != nil {
			return nil, err
		}
		complete = b.applyEvents(&o)
	}
	b.tellForeign(&o)
	if complete {
		return o.drifted(), nil
	}
	dumped, err := b.dump(ctx, conn)
	return append(o.drifted(), dumped...), err
}

// applyEvents reports false, and applies none, if some were dropped.
func (b *Bridge) applyEvents(o *observer) (complete bool) {
	events, overflow := b.takeEvents()
	if overflow {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ev := range events {
		o.event(ev)
	}
	return true
}

func (b *Bridge) reportDrift(drifted []*entry) {
	if b.Restoring() {
		b.log.WithField("flows", len(drifted)).Debug("flows saved before the switch's restart have replaced ours; mending them")
		return
	}
	b.mu.Lock()
	b.counters.Drift += uint64(len(drifted))
	b.mu.Unlock()
	b.tellDrift(drifted)
	for _, e := range drifted[:min(len(drifted), driftLines)] {
		fields := logrus.Fields{"flows": len(drifted), "drift": "deleted"}
		if e.body != "" {
			fields["drift"], fields["found"] = "edited", brief(decode(e.key, e.cookie, e.body))
		}
		if len(e.claims) > 0 {
			first := e.claims[0]
			fields["owner"], fields["flow"] = first.scope.owner.Name, brief(decode(e.key, 0, first.body))
		}
		b.log.WithFields(fields).Warn("someone changed a flow of ours; restoring it")
	}
}

// Audit reads the switch's flows, groups and meters anew, and returns once what differed has been written.
func (b *Bridge) Audit(ctx context.Context) error {
	changed := b.StateChanged()
	done := make(chan struct{})
	if !b.Connected() {
		return b.disconnected()
	}
	select {
	case b.audits <- done:
		<-done
	case <-changed:
		return b.disconnected()
	case <-ctx.Done():
		return fmt.Errorf("%s: waiting for the switch: %w", b.name, context.Cause(ctx))
	}
	c := b.NewChange()
	b.Submit(c)
	return c.Wait(ctx)
}
