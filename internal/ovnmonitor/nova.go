package ovnmonitor

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/ovnmonitor/nova"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	// maxEvents and maxTag keep a request below the 112 KiB that Nova takes.
	maxEvents = 200
	maxTag    = 64
	// saveInterval bounds what is told twice after a crash.
	saveInterval = 5 * time.Second
)

// novaSink sends external events. Nova cannot be asked what it has heard, so a standby keeps each change for
// as long as Nova may be waiting for it, and sends those if it takes over. A state file bridges a restart.
type novaSink struct {
	*sink
	monitor *monitor
	cfg     config.Nova
	client  *nova.Client
	path    string
	// previous is the state of the last run, until the ports have been compared with it.
	previous *novaState
	unsaved  atomic.Bool
}

func newNovaSink(m *monitor) (*sink, error) {
	tlsConfig, err := m.Config.Nova.TLS()
	if err != nil {
		return nil, err
	}
	n := &novaSink{
		sink: newSink("nova", m.Log, maxEvents, 0), monitor: m, cfg: m.Config.Nova, client: nova.New(m.Config.Nova, tlsConfig),
		path: filepath.Join(m.Config.StatePath, novaStateFile),
	}
	n.previous, err = readNovaState(n.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.log.WithError(err).Warn("cannot read what Nova was told; it will not hear of changes made while the monitor was stopped")
	}
	n.receiver = n
	return n.sink, nil
}

// server returns the instance that a port belongs to, or "".
func (p port) server() string {
	if id := p.key("neutron:device_id"); strings.HasPrefix(p.key("neutron:device_owner"), "compute:") && ovsdb.IsUUID(id) && len(p.id()) <= maxTag {
		return id
	}
	return ""
}

func (n *novaSink) loaded(ports map[string]port) {
	if n.previous != nil {
		active := set.Of(n.previous.Active...)
		owed := set.Of(n.previous.Owed...)
		for id, p := range ports {
			if p.active() != active.Has(id) || owed.Has(id) {
				n.changed(p, false)
			}
		}
	}
	n.previous = nil
	n.unsaved.Store(true)
}

func (n *novaSink) changed(p port, own bool) {
	n.unsaved.Store(true)
	if p.server() == "" {
		n.forget(p.id())
		return
	}
	n.put(report{port: p.id(), server: p.server(), active: p.active(), own: own})
}

func (n *novaSink) tookOver(map[string]port) { n.expire(false) }

// steppedDown leaves only the latest status owed, as the next holder may tell the rest.
func (n *novaSink) steppedDown() {
	n.sweep(func(r *report) bool {
		r.own = false
		r.downFirst = false
		return true
	})
}

// expire forgets the events that Nova has stopped waiting for. A late one could release a guest too early.
func (n *novaSink) expire(holding bool) {
	expired := n.sweep(func(r *report) bool { return time.Since(r.made) < n.cfg.Lifetime })
	if expired == 0 {
		return
	}
	n.unsaved.Store(true)
	if holding {
		n.count(0, expired)
		n.log.WithField("events", expired).Error("gave up on events that Nova did not take within event_lifetime")
	}
}

func (n *novaSink) run(ctx context.Context) {
	ticker := time.NewTicker(min(saveInterval, n.cfg.Lifetime))
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		err := n.save()
		if err != nil && !failing {
			n.log.WithError(err).Warn("cannot record what Nova was told; check state_path")
		}
		failing = err != nil
	}
}

func (n *novaSink) save() error {
	var state *novaState
	n.monitor.withPorts(func(ports map[string]port, holding bool) {
		n.expire(holding)
		unsaved := n.unsaved.Swap(false)
		if !unsaved {
			return
		}
		state = &novaState{Version: novaStateVersion}
		for id, p := range ports {
			if p.active() {
				state.Active = append(state.Active, id)
			}
		}
		n.sweep(func(r *report) bool {
			state.Owed = append(state.Owed, r.port)
			return true
		})
	})
	if state == nil {
		return nil
	}
	err := state.write(n.path)
	if err != nil {
		n.unsaved.Store(true)
	}
	return err
}

func (n *novaSink) deliver(ctx context.Context, batch []report) (pause time.Duration, err error) {
	var events []nova.Event
	// The port may have been detached, or given to another instance, since it changed.
	n.monitor.withPorts(func(ports map[string]port, _ bool) {
		for _, r := range batch {
			e := nova.Event{Server: ports[r.port].server(), Name: nova.Unplugged, Status: "completed", Port: r.port}
			if r.active {
				e.Name = nova.Plugged
			}
			if e.Server != "" && e.Server == r.server {
				events = append(events, e)
			}
		}
	})
	if events != nil {
		refused, err := n.client.Send(ctx, events)
		if err != nil {
			return 0, err
		}
		n.count(len(events)-len(refused), len(refused))
		for _, e := range refused {
			n.log.WithFields(logrus.Fields{"port": e.Port, "server": e.Server, "event": e.Name, "code": e.Code}).Warn("Nova refused an event")
		}
	}
	for _, r := range batch {
		n.settle(r)
	}
	n.unsaved.Store(true)
	if len(batch) < maxEvents {
		pause = n.cfg.Interval
	}
	return pause, nil
}
