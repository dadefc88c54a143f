package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/ofdial"
	"github.com/l2agent/l2agent/agent/internal/rpcloop"
	"github.com/l2agent/l2agent/internal/config"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/version"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/neutron"
	"github.com/l2agent/l2agent/rpc/standalone"
)

func isStandalone(cfg *config.Config) bool { return cfg.Standalone.Path != "" }

func newSource(cfg *config.Config, log *logrus.Entry) (rpc.Source, error) {
	if isStandalone(cfg) {
		return standalone.New(standalone.Options{Path: cfg.Standalone.Path, Host: cfg.Host, LocalIP: cfg.OVS.LocalIP}, log), nil
	}
	return neutron.New(cfg, log)
}

// run joins the parts and keeps them going until ctx ends or one of them fails.
func run(parent context.Context, cfg *config.Config, source rpc.Source, enabled []extmgr.Member, log *logrus.Entry) error {
	log.WithFields(logrus.Fields{"version": version.String(), "host": cfg.Host}).Info("starting")
	tlsConfig, err := cfg.OVS.TLS()
	if err != nil {
		return err
	}
	db := ovsdb.New(ovsdb.Options{
		Endpoint: cfg.OVS.OVSDBConnection, TLS: tlsConfig, Timeout: cfg.OVS.OVSDBTimeout, RunDir: cfg.OVS.RunDir, OpenManager: true,
	}, log)
	var listen netip.AddrPort
	if !isStandalone(cfg) {
		listen = netip.AddrPortFrom(cfg.OVS.OFListenAddress, cfg.OVS.OFListenPort)
	}
	dialer := ofdial.New(cfg.OVS.RunDir, listen, db, log)
	if err := checkLocalIP(cfg); err != nil && !isStandalone(cfg) {
		return err
	} else if err != nil {
		// With no server to pass the address on to every host, it can safely come up later.
		log.WithError(err).Warn("tunnels will not work yet")
	}

	group, ctx := errgroup.WithContext(parent)
	group.Go(func() error { return db.Run(ctx) })
	group.Go(func() error {
		// Being connected means holding the switch's lock: nothing is touched until then.
		if err := db.AwaitConnected(ctx); err != nil {
			return err
		}
		controller, err := dialer.Listen(ctx)
		if err != nil {
			return err
		}
		group.Go(func() error { dialer.Serve(ctx, controller); return nil })
		loop, err := rpcloop.New(rpcloop.Options{
			Config: cfg, DB: db, Source: source, Extensions: enabled, Dial: dialer.Dial, Controller: dialer.Controller(), Log: log,
			OnSynced: func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) }, // Without systemd there is no one to tell.
		})
		if err != nil {
			return err
		}
		listener, err := control.Listen(ctx, filepath.Join(cfg.StatePath, control.SocketName))
		if err != nil {
			return err
		}
		group.Go(func() error { return control.Serve(ctx, listener, control.Routes(health{loop, time.Now()})) })
		return loop.Run(ctx)
	})
	if err := group.Wait(); parent.Err() == nil {
		return err
	}
	return nil
}

func checkLocalIP(cfg *config.Config) error {
	if len(cfg.Agent.TunnelTypes) == 0 {
		return nil
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return fmt.Errorf("looking for [ovs] local_ip: %w", err)
	}
	if !slices.ContainsFunc(addrs, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == cfg.OVS.LocalIP
	}) {
		return fmt.Errorf("[ovs] local_ip: no interface of this host has the address %s; assign it, or correct the option", cfg.OVS.LocalIP)
	}
	return nil
}
