package ovnmonitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// maxChecks is large, as the server returns only the ports that differ.
const maxChecks = 200

// neutronSink sets the status of ports through the RPC that L2 agents use. It needs no memory of what was
// sent: a sync asks the server which ports differ.
type neutronSink struct {
	*sink
	monitor *monitor
	cfg     *config.Config
	bus     *oslo.Bus
	// recheck runs a sync when any request that may still be under way has ended.
	recheck *time.Timer
	// timeout grows while the server is slow, since it carries out a call that was given up.
	timeout time.Duration
}

func newNeutronSink(m *monitor) (*sink, error) {
	cfg := m.Config
	bus, err := oslo.New(cfg, m.Log)
	if err != nil {
		return nil, err
	}
	n := &neutronSink{
		sink: newSink("neutron", m.Log, cfg.RPC.ResourcesProcessingStep, maxChecks), monitor: m, cfg: cfg, bus: bus,
		recheck: time.NewTimer(time.Hour), timeout: cfg.RPC.ResponseTimeout,
	}
	n.recheck.Stop()
	n.receiver = n
	return n.sink, nil
}

func (*neutronSink) loaded(map[string]port) {}

func (n *neutronSink) changed(p port, own bool) {
	if own && ovsdb.IsUUID(p.id()) {
		n.put(report{port: p.id(), active: p.active(), own: true})
	}
}

// tookOver syncs twice: a request of the last holder may be carried out after the first.
func (n *neutronSink) tookOver(ports map[string]port) {
	n.checkAll(ports)
	n.recheck.Reset(n.cfg.RPC.ResponseTimeout)
}

func (n *neutronSink) checkAll(ports map[string]port) {
	for id, p := range ports {
		if ovsdb.IsUUID(id) {
			n.put(report{port: id, active: p.active(), check: true})
		}
	}
}

func (n *neutronSink) steppedDown() { n.sweep(func(*report) bool { return false }) }

func (n *neutronSink) run(ctx context.Context) {
	var bus sync.WaitGroup
	defer bus.Wait()
	bus.Go(func() { n.bus.Run(ctx, func(error) {}) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.recheck.C:
			n.monitor.withPorts(func(ports map[string]port, holding bool) {
				if holding {
					n.checkAll(ports)
				}
			})
		}
	}
}

func (n *neutronSink) call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	if n.bus.AwaitConnection(ctx) != nil {
		return fmt.Errorf("%w; check transport_url and RabbitMQ", oslo.ErrDown)
	}
	began := time.Now()
	err := n.bus.Call(ctx, to, method, args, result)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s; check neutron-server: %w", n.timeout, err)
		n.timeout = max(n.timeout, min(2*n.timeout, n.cfg.RPC.ResponseMaxTimeout))
	} else if errors.Is(err, oslo.ErrNoListener) {
		err = fmt.Errorf("%w; neutron-server must run, with rpc_workers above 0", err)
	} else if err == nil && time.Since(began) < n.cfg.RPC.ResponseTimeout/2 {
		n.timeout = n.cfg.RPC.ResponseTimeout
	}
	return err
}

func (n *neutronSink) deliver(ctx context.Context, batch []report) (time.Duration, error) {
	up, down := []string{}, []string{}
	for _, r := range batch {
		if r.active {
			up = append(up, r.port)
		} else {
			down = append(down, r.port)
		}
	}
	if batch[0].check {
		return 0, n.check(ctx, batch, up, down)
	}
	var failed struct {
		Up   []string `json:"failed_devices_up"`
		Down []string `json:"failed_devices_down"`
	}
	// With no host, the server does not compare the port's binding.
	args := struct {
		Up      []string `json:"devices_up"`
		Down    []string `json:"devices_down"`
		AgentID string   `json:"agent_id"`
		Host    string   `json:"host"`
	}{Up: up, Down: down, AgentID: "ovnmonitor-" + n.cfg.Host}
	if err := n.call(ctx, oslo.Target{Topic: "q-plugin", Version: "1.5"}, "update_device_list", args, &failed); err != nil {
		n.recheck.Reset(n.timeout) // The server may yet carry it out, and after a newer report.
		return 0, err
	}
	for _, r := range batch {
		if !slices.Contains(failed.Up, r.port) && !slices.Contains(failed.Down, r.port) {
			n.settle(r)
			n.count(1, 0)
			continue
		}
		n.postpone(r)
		if r.failures == 0 {
			n.log.WithField("port", r.port).Warn("the server failed to record the status of a port; see its log")
		}
	}
	return 0, nil
}

// check turns into changes those reports with which the server disagrees.
func (n *neutronSink) check(ctx context.Context, batch []report, up, down []string) error {
	notUp, err := n.pull(ctx, up, control.PortDown, control.PortBuild, control.PortError)
	if err != nil {
		return err
	}
	notDown, err := n.pull(ctx, down, control.PortActive, control.PortBuild)
	if err != nil {
		return err
	}
	for _, r := range batch {
		// The server would spend seconds on an unbound port, and then leave it as it is.
		if _, differs := notDown[r.port]; differs || notUp[r.port] {
			n.promote(r)
		} else {
			n.settle(r)
		}
	}
	return nil
}

// pull returns those of the ports that have one of the statuses, and whether each is bound.
func (n *neutronSink) pull(ctx context.Context, ids []string, statuses ...string) (map[string]bool, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	type filter struct {
		ID     []string `json:"id"`
		Status []string `json:"status"`
	}
	type binding struct {
		VIFType string `json:"vif_type"`
	}
	var ports []versioned[struct {
		ID       string               `json:"id"`
		Bindings []versioned[binding] `json:"bindings"`
	}]
	// Port 1.4 is the first to list its bindings. Newer servers convert to it.
	err := n.call(ctx, oslo.Target{Topic: "q-plugin", Version: "1.1"}, "bulk_pull", struct {
		Type    string `json:"resource_type"`
		Version string `json:"version"`
		Filter  filter `json:"filter_kwargs"`
	}{"Port", "1.4", filter{ids, statuses}}, &ports)
	bound := map[string]bool{}
	for _, p := range ports {
		bound[p.Data.ID] = slices.ContainsFunc(p.Data.Bindings, func(b versioned[binding]) bool {
			return b.Data.VIFType != "unbound" && b.Data.VIFType != "binding_failed"
		})
	}
	return bound, err
}

// versioned is the wrapping of oslo.versionedobjects.
type versioned[T any] struct {
	Data T `json:"versioned_object.data"`
}
