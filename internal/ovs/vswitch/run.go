package vswitch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	// redial is short because a refused dial costs next to nothing.
	redial = 20 * time.Millisecond
	// maxPause spaces out attempts that get further and then fail, as with a bad certificate.
	maxPause = time.Second
	// managerInterval spaces out the checks of the Manager row.
	managerInterval = time.Second
)

// Run takes the lock, follows the database and reconnects until ctx ends, when
// it returns nil. It fails only for bad Options, and with [ErrLocked].
func (s *Switch) Run(ctx context.Context) error {
	e, err := s.opts.endpoint()
	if err != nil {
		return err
	}
	if s.opts.DryRun {
		return s.runDry(ctx, e)
	}
	log := s.log.WithField("endpoint", s.opts.Endpoint)
	var (
		outage      bool // one has been logged
		pause       time.Duration
		nextManager time.Time
	)
	for {
		err := s.session(ctx, e, func() {
			if outage {
				log.Info("connected to ovsdb-server")
			}
			outage = false
			pause = 0
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // being told to stop is no failure
		}
		if errors.Is(err, ErrLocked) {
			return err
		}

		expected := false
		if s.opts.OpenManager && e.scheme == "tcp" && errors.Is(err, syscall.ECONNREFUSED) && time.Now().After(nextManager) {
			added, managerErr := s.openManager(ctx, e.passive())
			if managerErr != nil {
				err = fmt.Errorf("%w, and no Manager could be added: %w", err, managerErr)
			}
			if !unreachable(managerErr) {
				nextManager = time.Now().Add(managerInterval)
			}
			expected = added
			if added {
				log.WithField("target", e.passive()).Info("added an OVSDB manager")
			}
		}
		if !outage && !expected {
			outage = true
			log.WithError(err).Warn("no connection to ovsdb-server; retrying")
		}

		pause = min(max(2*pause, redial), maxPause)
		if unreachable(err) {
			pause = redial
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// unreachable reports whether err says that nothing is listening.
func unreachable(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT))
}

// openManager makes sure of a Manager row, through the server's local socket.
func (s *Switch) openManager(ctx context.Context, target string) (added bool, err error) {
	socket, err := filepath.Abs(filepath.Join(s.opts.runDir(), "db.sock"))
	if err != nil {
		return false, err
	}
	conn, err := s.dial(ctx, endpoint{"unix", socket})
	if err != nil {
		return false, err
	}
	defer conn.Close()
	found, err := conn.Transact(ctx, ovsdb.Select(tableManager, nil, ovsdb.Equal("target", text(target))), ovsdb.Select(tableSystem, nil))
	if err != nil {
		return false, err
	}
	managers, roots := found[0].Rows, found[1].Rows
	if len(managers) > 0 || len(roots) == 0 {
		return false, nil
	}
	_, err = conn.Transact(ctx,
		ovsdb.Insert(tableManager, "manager", ovsdb.Columns{"target": text(target), "inactivity_probe": ovsdb.Int(10000)}),
		ovsdb.Mutate(tableSystem, ovsdb.Add("manager_options", ovsdb.Named("manager")), byUUID(roots[0].UUID)))
	return err == nil, err
}
