package app

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/agent/internal/rpcloop"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/daemon/version"
	"github.com/l2agent/l2agent/internal/ovs/ofdial"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/neutron"
	"github.com/l2agent/l2agent/internal/source/saved"
	"github.com/l2agent/l2agent/internal/source/standalone"
	"github.com/l2agent/l2agent/rpc"
)

func isStandalone(cfg *config.Config) bool { return cfg.Standalone.Path != "" }

func newSource(cfg *config.Config, log *logrus.Entry) (saved.Live, error) {
	if isStandalone(cfg) {
		opts := standalone.Options{Path: cfg.Standalone.Path, Host: cfg.Host}
		if len(cfg.Agent.TunnelTypes) > 0 {
			opts.LocalIP = cfg.OVS.LocalIP
		}
		return standalone.New(opts, log), nil
	}
	return neutron.New(cfg, log)
}

// Service joins the agent's parts.
type Service struct {
	*daemon.Process
	// Bus is the extensions'. It is the Source's, unless a test replaces it before Run.
	Bus    rpc.Bus
	source source.Source
	// saved is nil unless the source is one that saves its state.
	saved   *saved.Source
	enabled []extmgr.Member
	db      *vswitch.Switch
	events  *events.Journal
	// inspector is nil until ovsdb-server has answered.
	inspector atomic.Pointer[inspect.Inspector]
	started   time.Time
}

// newService connects to nothing yet. The Source checks its own settings.
func newService(p *daemon.Process, enabled []extmgr.Member) (*Service, error) {
	cfg := p.Config
	src, err := newSource(cfg, p.Log)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := cfg.OVS.TLS()
	if err != nil {
		return nil, err
	}
	db := vswitch.New(vswitch.Options{
		Endpoint: cfg.OVS.OVSDBConnection, TLS: tlsConfig, Timeout: cfg.OVS.OVSDBTimeout, RunDir: cfg.OVS.RunDir, OpenManager: true,
		DryRun: cfg.DryRun,
	}, p.Log)
	s := &Service{Process: p, Bus: src.Bus(), source: src, enabled: enabled, db: db, started: time.Now()}
	s.events = events.NewJournal(events.Dir(cfg.StatePath), p.Log)
	if cfg.Agent.SavedStateMaxAge > 0 && !cfg.DryRun {
		s.saved = saved.New(src, savedStateOptions(cfg, p.Log))
		s.source = s.saved.ForAgent()
	}
	return s, s.registerMetrics()
}

// Run keeps the parts going until ctx ends or one of them fails.
func (s *Service) Run(ctx context.Context) error {
	cfg, log := s.Config, s.Log
	var listen netip.AddrPort
	if !isStandalone(cfg) {
		listen = netip.AddrPortFrom(cfg.OVS.OFListenAddress, cfg.OVS.OFListenPort)
	}
	dialer := ofdial.New(cfg.OVS.RunDir, listen, s.db, log)
	dial := dialer.Dial
	if err := checkLocalIP(cfg); err != nil && !isStandalone(cfg) {
		return err
	} else if err != nil {
		// With no server to pass the address on to every host, it can safely come up later.
		log.WithError(err).Warn("tunnels will not work yet")
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.db.Run(ctx) })
	group.Go(func() error {
		// Being connected means holding the switch's lock: nothing is touched until then.
		if err := s.db.AwaitConnected(ctx); err != nil {
			return err
		}
		if cfg.DryRun {
			if err := dialer.CheckSockets(ctx, cfg.OVS.IntegrationBridge); err != nil {
				return err
			}
			dial = dialer.DialReadOnly
		} else {
			controller, err := dialer.Reserve(ctx)
			if err != nil {
				return err
			}
			group.Go(func() error { return dialer.Serve(ctx, controller) })
		}
		loop, err := rpcloop.New(rpcloop.Options{
			Config: cfg, DB: s.db, Source: s.source, Bus: s.Bus, Extensions: s.enabled, Dial: dial, Controller: dialer.Controller(), Log: log,
			StateMark: s.stateMark, OnSynced: s.HealthChanged, Watchdog: s.Watchdog, Events: s.events,
		})
		if err != nil {
			return err
		}
		s.loadSavedState()
		inspector := loop.Inspector()
		s.inspector.Store(inspector)
		s.Handle(control.Routes(health{inspector, s.started}))
		if !cfg.DryRun {
			group.Go(func() error { inspector.Watch(ctx); return nil })
			group.Go(func() error { s.keepHistory(ctx); return nil })
		}
		return loop.Run(ctx)
	})
	return group.Wait()
}

// keepHistory writes the events until ctx ends. A disk that hangs does not hold up the stop.
func (s *Service) keepHistory(ctx context.Context) {
	s.events.Add(control.Event{Kind: control.EventAgent, What: "started, version " + version.String()})
	written := make(chan struct{})
	go func() {
		defer close(written)
		s.events.Run(ctx)
		s.events.Add(control.Event{Kind: control.EventAgent, What: "stopped"})
		_ = s.events.Flush() // Run has logged why it would fail.
	}()
	<-ctx.Done()
	select {
	case <-written:
	case <-time.After(time.Second):
	}
}

func checkLocalIP(cfg *config.Config) error {
	if len(cfg.Agent.TunnelTypes) == 0 {
		return nil
	}
	_, err := doctor.FindLocalIP(cfg.OVS.LocalIP)
	return err
}
