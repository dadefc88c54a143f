package rpcloop

import (
	"context"
	"errors"

	"github.com/l2agent/l2agent/internal/ovs/unixctl"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func (l *Loop) attachedPorts() (ports []pipeline.Port) {
	for _, p := range l.byOFPort {
		ports = append(ports, p.at.Port)
	}
	return ports
}

// keepConnections comes before the first pass writes its flows.
func (l *Loop) keepConnections(ctx context.Context) {
	resume := l.clock.Pause()
	defer resume()
	l.iptables.Prepare(ctx)
}

// syncIptables comes after a pass has written its flows, and before it reports a port up.
func (l *Loop) syncIptables(ctx context.Context) {
	if !l.synced || !l.iptables.Dirty() {
		return
	}
	resume := l.clock.Pause()
	err := l.iptables.Sync(ctx)
	resume()
	l.tasks.Done("Neutron's iptables rules may block guests on Linux bridges", err, l.iptables.Invalidate)
}

// awaitOwnFlows waits until br-int has acknowledged all that it was sent, and the datapath has no older flow in its cache.
func (l *Loop) awaitOwnFlows(ctx context.Context) error {
	barrier := l.bridges.Int.NewChange()
	l.bridges.Int.Submit(barrier)
	if err := barrier.Wait(ctx); err != nil {
		return err
	}
	if l.bridges.PythonRanLast() {
		return errors.New("the integration bridge still has the Python agent's")
	}
	// The first round may have begun before the change.
	for range 2 {
		if _, err := unixctl.Vswitchd(ctx, l.Config.OVS.RunDir, "revalidator/wait"); err != nil {
			return err
		}
	}
	return nil
}
