package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Process is what a Service is given.
type Process struct {
	Config *config.Config
	Log    *logrus.Entry
	// Metrics takes the service's collectors. Their names begin with the program's.
	Metrics prometheus.Registerer
	// Watchdog is for the main loop, which shows by it that it is not stuck.
	Watchdog *Watchdog

	name     string
	service  Service
	registry *prometheus.Registry
	routes   atomic.Pointer[http.Handler]
	changed  wake.Bell
}

func newProcess(name string, cfg *config.Config) *Process {
	registry := prometheus.NewRegistry()
	return &Process{Config: cfg, Metrics: registry, Watchdog: &Watchdog{}, name: name, registry: registry, changed: wake.NewBell()}
}

// Handle gives the control socket the program's own routes, which are never served on TCP. Until then
// the socket answers them with what the service is waiting for.
func (p *Process) Handle(routes http.Handler) { p.routes.Store(&routes) }

// HealthChanged has systemd told now instead of within a second. It never blocks.
func (p *Process) HealthChanged() { p.changed.Ring() }

// run keeps the service and the listeners going until parent ends or one of them fails.
func (p *Process) run(parent context.Context, hangups <-chan os.Signal, reload func()) error {
	p.registerOwnMetrics()
	path := filepath.Join(p.Config.StatePath, p.name+".sock")
	socket, err := control.Listen(parent, path)
	if control.DiskIsFull(err) {
		p.Log.WithError(err).Error("going on without the control socket until the disk has room")
	} else if err != nil {
		return err
	}
	tcp, err := listenTCP(parent, p.Config.Monitoring)
	if err != nil {
		if socket != nil {
			_ = socket.Close()
		}
		return err
	}

	group, ctx := errgroup.WithContext(parent)
	group.Go(func() (err error) {
		if socket == nil {
			socket, err = control.ListenWhenDiskHasRoom(ctx, path)
			if err != nil {
				return err
			}
			p.Log.Info("the disk has room, and the control socket is open")
		}
		return control.Serve(ctx, socket, p.controlRoutes())
	})
	if tcp != nil {
		p.Log.WithField("address", tcp.Addr().String()).Info("serving metrics and health")
		group.Go(func() error { return serveTCP(ctx, tcp, p.monitoringRoutes(p.Config.Monitoring.Pprof)) })
	}
	group.Go(func() error { p.notify(ctx); return nil })
	group.Go(func() error {
		for {
			select {
			case <-hangups:
				reload()
			case <-ctx.Done():
				return nil
			}
		}
	})
	group.Go(func() error {
		if err := p.service.Run(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		return errors.New("the service ended by itself")
	})
	if err := group.Wait(); parent.Err() == nil {
		return err
	}
	return nil
}
