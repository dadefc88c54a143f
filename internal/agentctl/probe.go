package agentctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	nbGlobal = "NB_Global"
	// livenessKey holds the time at which nb_cfg was last raised. neutron-server holds back while it is recent.
	livenessKey = "neutron:liveness_check_at"
)

var probePoll = backoff.Policy{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}

// probeAgents raises nb_cfg until the agents that do not answer are two behind, which is what counts against
// them. It goes by ones: were all two behind for a moment, neutron-server would bind no port meanwhile.
func (s *session) probeAgents(ctx context.Context, c *control.Client, wait time.Duration) error {
	status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus)
	if err != nil {
		return err
	}
	if !status.Northbound.Connected || !status.Southbound.Connected {
		return fmt.Errorf("the monitor would not see the answers to a probe: %s", table.Printable(strings.Join(status.Problems, "; ")))
	}
	db := status.Northbound
	tlsConfig, err := config.OVNDatabase{Endpoints: db.Endpoints, PrivateKey: db.PrivateKeyFile, Certificate: db.CertificateFile, CACert: db.CACertFile}.TLS()
	if err != nil {
		return err
	}
	nb := ovsdb.New(ovsdb.Options{Database: ovsdb.Northbound, Endpoints: []string{db.Endpoint}, TLS: tlsConfig})
	nb.Watch(nbGlobal, ovsdb.Where{}, "nb_cfg", "sb_cfg", "external_ids")
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { nb.Run(ctx) })
	if err := nb.Await(ctx, nb.Settled); err != nil {
		return err
	}

	// Someone else's round may be under way.
	if last, err := time.Parse(time.RFC3339, strings.Replace(nb.First(nbGlobal).Key("external_ids", livenessKey), " ", "T", 1)); err == nil {
		if _, err := awaitAnswers(ctx, c, nb.First(nbGlobal).Int("nb_cfg"), min(wait, wait-time.Since(last))); err != nil {
			return err
		}
	}
	for round, silent := 0, true; round < 2 && silent; round++ {
		if err := awaitNorthd(ctx, nb, wait); err != nil {
			return err
		}
		global := nb.First(nbGlobal)
		if global == nil {
			return errors.New(`the Northbound database is empty; run "ovn-nbctl init"`)
		}
		// If another has raised it just now, that serves.
		raise := slices.Concat(ovsdb.Increment("nb_cfg", 1),
			ovsdb.SetKeys("external_ids", map[string]string{livenessKey: time.Now().UTC().Format("2006-01-02 15:04:05.000000-07:00")}))
		if _, err := nb.Transact(ctx, ovsdb.Mutate(nbGlobal, raise, ovsdb.Equal("nb_cfg", ovsdb.Int(global.Int("nb_cfg"))))); err != nil {
			return err
		}
		silent, err = awaitAnswers(ctx, c, global.Int("nb_cfg")+1, wait)
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitAnswers waits for the agents that are one behind nbCfg, and reports whether any still is.
func awaitAnswers(ctx context.Context, c *control.Client, nbCfg int64, wait time.Duration) (silent bool, err error) {
	deadline := time.Now().Add(wait)
	for polls := 1; ; polls++ {
		status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus)
		if err != nil {
			return false, err
		}
		agents, err := control.Get[[]control.NetworkAgent](ctx, c, control.RouteMonitorAgents)
		if err != nil {
			return false, err
		}
		silent = slices.ContainsFunc(agents, func(a control.NetworkAgent) bool { return !a.Left && a.NbCfg == nbCfg-1 })
		if status.NbCfg >= nbCfg && (!silent || time.Now().After(deadline)) {
			return silent, nil
		}
		if !probePoll.Sleep(ctx, polls) {
			return false, fmt.Errorf("the probe did not end within --timeout, which should be over three times --wait: %w", ctx.Err())
		}
	}
}

// awaitNorthd keeps a probe that cannot reach the agents from making them all look dead.
func awaitNorthd(ctx context.Context, nb *ovsdb.Client, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if nb.Await(ctx, func() bool { global := nb.First(nbGlobal); return global.Int("sb_cfg") >= global.Int("nb_cfg") }) != nil {
		return errors.New("the last nb_cfg has not reached the Southbound database, so no agent can answer; check ovn-northd")
	}
	return nil
}
